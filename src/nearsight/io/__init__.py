"""Reading problems, and saving and loading policies."""
