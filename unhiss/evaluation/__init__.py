"""Scores, verdicts and sweeps."""
