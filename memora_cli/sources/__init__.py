"""Importing the files that memories come from."""
