"""Moved to `memora_cli.repository`."""

from memora_cli.repository import Checkout, checkout_of, normalise_remote, repository_root, storable

__all__ = ["Checkout", "checkout_of", "normalise_remote", "repository_root", "storable"]
