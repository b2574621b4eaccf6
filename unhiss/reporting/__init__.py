"""Tables, charts, the run's page and W&B."""
