"""Small decision trees that stand in for other policies."""
