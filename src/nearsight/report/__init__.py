"""Results for people to read. Nothing here solves or simulates: the evidence is handed in."""
