"""A run's folder: who owns it, what it was trained on, its log and its resume state."""
