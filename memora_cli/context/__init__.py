"""Compiling the request for a model."""
