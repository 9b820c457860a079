"""What refines interpolated weights, and what needs them: bind poses and fitted clothes."""
