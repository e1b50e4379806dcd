"""Times castiron beside ONNX Runtime and OpenVINO on real models: see docs/performance.md."""
