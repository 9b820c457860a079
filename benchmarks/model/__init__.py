"""Accuracy of the shipped model and of each stage of the match."""
