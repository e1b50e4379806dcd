"""Ahead-of-time bundles: a compiled model as an object file and a header, for C programs."""
