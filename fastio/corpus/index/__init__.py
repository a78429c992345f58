"""A corpus's table in a file that ranks share, so that no start parses its manifests again."""
