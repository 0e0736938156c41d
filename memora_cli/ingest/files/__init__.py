"""The file formats that memories are read from and written to."""
