"""Analytics, diagnosis, lint and evaluation."""
