"""An ONNX file: its graph as plain data, a module that runs it, and its operators."""
