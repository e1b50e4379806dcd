"""What users call from Python. The compiler is imported only when the cache misses."""
