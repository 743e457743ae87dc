"""Backbones, the classifier around them, their weights, and where weights come from."""
