"""Decode once, then read: the cache's format, its filling and its upkeep."""
