"""Export to ONNX, with `loop_for`."""
