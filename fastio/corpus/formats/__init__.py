"""One reader for each format. Each gives chunks of rows, which `building` checks and joins."""
