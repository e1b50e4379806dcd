"""ONNXIFI 1.0: `library` builds a shared library whose C functions call those in `functions`."""
