"""Whole models: reading their window layers from each framework, pairing them, and comparing the pairs."""
