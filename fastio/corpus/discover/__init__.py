"""Finds a source's manifests, shards and audio."""
