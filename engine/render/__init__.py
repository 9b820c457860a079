"""Images of shapes, rendered without a window or a GPU."""
