"""Chat model providers, and the gate on their cost."""
