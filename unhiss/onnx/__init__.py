"""Recording PyTorch code as an ONNX graph that runs fast in onnxruntime. It knows no models.

`torch.onnx.export` would keep complex numbers interleaved and use onnxruntime's own DFT, which
is many times slower than matrix products. Decoders spend most of their time there.
"""
