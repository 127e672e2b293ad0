"""Objects with `reset` and `step`, such as Gymnasium's environments, as problems."""
