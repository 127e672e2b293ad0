"""Learning where actions are the numbers or vectors of a `Box`."""
