"""Training, testing and prediction, on one process or many."""
