"""UV transfer, seam cutting and automatic unwrapping."""
