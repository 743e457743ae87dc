"""Architectures as rows of data, their weights, and where weights come from."""
