"""Features and the solvers that fit values with them."""
