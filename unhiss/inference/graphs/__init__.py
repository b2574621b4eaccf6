"""Exports as ONNX graphs: the pipeline's own code, traced, with its loops written as `recur`."""
