"""Problems, policies, results and errors: the vocabulary of every other layer."""
