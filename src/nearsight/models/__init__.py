"""From arrays or code to the checked rows of a model."""
