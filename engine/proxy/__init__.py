"""The uniform remesh that stands for a shape in matching, and its spectra."""
