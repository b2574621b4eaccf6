"""Choosing a device, the precision that suits it, and noticing that it is full."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from unhiss.errors import InputError
from unhiss.runtime.allocator import keep_freed_memory
from unhiss.runtime.threads import secure_threads

_HALVES = {"bf16": torch.bfloat16, "fp16": torch.float16}


def choose_device(name: str | torch.device = "auto") -> torch.device:
    available = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available()}
    if name == "auto":
        name = next((kind for kind, is_there in available.items() if is_there), "cpu")
    try:
        device = torch.device(name)
    except RuntimeError:
        raise InputError(f"{name!r} is not a device. Choose from: auto, cuda, mps, cpu.") from None
    if not available.get(device.type, True):
        raise InputError(f"PyTorch finds no {device.type} device here. Set the device to auto.")
    return device


def choose_precision(name: str, device: torch.device, without_bf16: str = "fp16") -> str:
    """Resolve `auto`. Emulated bf16 is slower than fp32, so only native support counts."""
    if name == "tf32" and device.type != "cuda":
        raise InputError(f"tf32 needs CUDA, and the device is {device.type}. Set auto or fp32.")
    if name != "auto":
        return name
    if device.type == "cuda":
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else without_bf16
    return "bf16" if device.type == "cpu" and cpu_has("avx512_bf16") else "fp32"


def cpu_has(feature: str) -> bool:
    """False, too, where this PyTorch cannot tell."""
    return bool(getattr(torch.cpu, f"_is_{feature}_supported", lambda: False)())


def prepare_process(device: torch.device) -> None:
    """What work on a CPU needs of the whole process, in training and in sampling."""
    if device.type == "cpu":
        keep_freed_memory()
        secure_threads()


def is_out_of_memory(error: BaseException) -> bool:
    """The CPU's and MPS's allocators raise a plain RuntimeError."""
    signs = "DefaultCPUAllocator", "out of memory", "bad_alloc", "ALLOC_FAILED"
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or (
        isinstance(error, RuntimeError) and any(sign in str(error) for sign in signs)
    )


@contextmanager
def explain_out_of_memory(work: str, remedy: str) -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        raise InputError(f"{work} ran out of memory. {remedy}") from None


def autocast(device: torch.device, precision: str) -> torch.autocast:
    if precision not in _HALVES:
        return torch.autocast(device.type, enabled=False)
    return torch.autocast(device.type, _HALVES[precision])


@contextmanager
def float32_products(device: torch.device, precision: str) -> Iterator[None]:
    """On CUDA, whether products of float32 use TF32. Unlike autocast, it covers gradients too."""
    backends: list[Any] = [torch.backends.cuda.matmul, torch.backends.cudnn]
    backends = backends if device.type == "cuda" else []
    before = [backend.allow_tf32 for backend in backends]
    try:
        for backend in backends:
            backend.allow_tf32 = precision == "tf32"
        yield
    finally:
        for backend, was_allowed in zip(backends, before, strict=True):
            backend.allow_tf32 = was_allowed
