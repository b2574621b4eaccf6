"""What a model is told about a sound, one conditioner a file."""
