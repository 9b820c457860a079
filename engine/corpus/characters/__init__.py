"""Random variants of the assets: poses, proportions, garments, robots and new creatures."""
