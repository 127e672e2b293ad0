"""Bounds, certificates and error analysis."""
