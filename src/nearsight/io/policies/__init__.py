"""Policies as JSON files and as tables."""
