"""Operators composed from primitives. They know nothing of any file format."""
