"""Testing, prediction and metrics."""
