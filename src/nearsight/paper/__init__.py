"""The figures of Petrik and Scherrer (2008)."""
