"""Generators of the functions that compute: fused loops, and tuned kernels with fused epilogues."""
