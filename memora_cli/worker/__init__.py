"""The background process that keeps the models loaded, and runs hooks and `recall` for their callers."""
