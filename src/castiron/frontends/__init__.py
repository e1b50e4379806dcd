"""Model formats: their files, names, attributes and versions. The arithmetic is in `ops`."""
