"""From two shapes to a match: preprocess, adapt, register, upsample."""
