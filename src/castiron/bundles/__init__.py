"""A compiled model as an object file, a header and weights, for C programs."""
