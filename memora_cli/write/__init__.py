"""The one path into the store: checking, versioning and indexing memories."""
