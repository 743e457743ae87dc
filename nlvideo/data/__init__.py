"""Annotations, identity and splits; sampling and loading; checking and preparing data sets."""
