"""The decoder processes, and how the worker talks to them."""
