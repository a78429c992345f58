"""One reader for each format. Each has `read(path, options)`, which gives chunks of rows."""
