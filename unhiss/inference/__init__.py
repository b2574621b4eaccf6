"""Requests, the pipeline that answers them, and writing its audio."""
