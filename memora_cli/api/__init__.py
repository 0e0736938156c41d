"""The public Python API. It wires and delegates."""
