"""Normalising, segmenting and measuring text."""
