"""Compares compiled models with onnxruntime-web. docs/performance.md describes the method."""
