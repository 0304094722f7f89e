"""Fixes that rewrite an ONNX file, with ONNX Runtime's tools."""
