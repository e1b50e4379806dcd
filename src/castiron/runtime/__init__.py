"""Loads compiled models and calls them. It needs neither the compiler nor `onnx`."""
