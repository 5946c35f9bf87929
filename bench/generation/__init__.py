"""Times `compile_generator` beside llama.cpp, ONNX Runtime and eager."""
