"""Helpers with no knowledge of poses."""
