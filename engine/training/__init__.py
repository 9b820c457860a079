"""Training: recipes, data, the objective and the loop."""
