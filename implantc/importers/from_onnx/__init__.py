"""ONNX files. `graphs` is the way in, and nothing here loads torch."""
