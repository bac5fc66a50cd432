"""Choosing, starting and asking an LLM, in this process or on a vLLM server."""
