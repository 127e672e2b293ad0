"""Gymnasium, and other objects that keep their own state."""
