"""Scoring matches against ground truth."""
