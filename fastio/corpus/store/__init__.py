"""What is kept of a corpus between runs: its index, durations and scans."""
