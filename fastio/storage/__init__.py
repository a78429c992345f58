"""Bytes of files, URLs and archive members, and the user's cache folder."""
