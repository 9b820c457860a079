"""Geometry processing on arrays: cleaning, remeshing and spectra. Independent of matching."""
