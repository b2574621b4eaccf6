"""Devices, precision, memory, CUDA graphs and native code."""
