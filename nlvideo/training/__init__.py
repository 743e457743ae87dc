"""The training run: its loop, and one step of it."""
