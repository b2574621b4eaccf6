"""From a config to a dataset and a network."""
