"""Generates the training corpus: posed, remeshed and cut characters with known correspondence."""
