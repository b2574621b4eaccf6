"""A page for training, playing and restoring, on top of the public API."""
