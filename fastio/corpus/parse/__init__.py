"""Turns the bytes of manifests and shards into chunks of cells."""
