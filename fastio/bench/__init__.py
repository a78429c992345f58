"""fastio beside torch's DataLoader, on the same batches."""
