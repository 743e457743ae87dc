"""Annotations, sampling and loading; checking and preparing data sets."""
