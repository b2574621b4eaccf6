"""Descriptions."""
