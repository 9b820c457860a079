"""A finer match of hands, faces and other regions of high detail."""
