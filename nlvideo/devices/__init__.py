"""Precision, ranks, launching, and what differs between a CPU and a GPU."""
