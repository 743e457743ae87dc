"""Probing, decoding and encoding, on PyAV."""
