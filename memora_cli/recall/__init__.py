"""A prompt becomes the few memories that help, or nothing."""
