"""The columns that hold a corpus's rows."""
