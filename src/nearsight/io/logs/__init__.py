"""Reading logs: transitions, counts of them, and panels."""
