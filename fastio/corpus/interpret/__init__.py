"""Gives cells their meaning, and joins them into a table."""
