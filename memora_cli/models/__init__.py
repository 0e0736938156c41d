"""The embedder, reranker and LLM, and the worker that keeps them warm."""
