"""Takes batches to a device, and computes features there."""
