"""Processes in the background: the worker, which keeps the models loaded and answers hooks, and jobs."""
