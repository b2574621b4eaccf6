"""Choosing a device, the precision that suits it, and noticing that it is full."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from unhiss.errors import InputError, warn_of_this_machine
from unhiss.runtime.allocator import keep_freed_memory
from unhiss.runtime.threads import secure_threads

_HALVES = {"bf16": torch.bfloat16, "fp16": torch.float16}


def choose_device(name: str | torch.device | None = "auto") -> torch.device:
    available = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available()}
    if name is None or name == "auto":
        if available["cuda"] and (problem := _lack_of_kernels(0)):
            warn_of_this_machine(f"{problem} Until then, the CPU is used.")
            return torch.device("cpu")
        name = next((kind for kind, is_there in available.items() if is_there), "cpu")
    try:
        device = torch.device(name)
    except (RuntimeError, TypeError):
        raise InputError(f"{name!r} is not a device. Choose from: auto, cuda, mps, cpu.") from None
    if not available.get(device.type, True):
        raise InputError(f"PyTorch finds no {device.type} device here. Set the device to auto.")
    if device.type == "cuda" and device.index and device.index >= torch.cuda.device_count():
        raise InputError(f"There is no {device} here. Set the device to cuda, or a lower number.")
    if device.type == "cuda" and (problem := _lack_of_kernels(device.index or 0)):
        raise InputError(problem)
    return device


def _lack_of_kernels(gpu: int) -> str | None:
    """`is_available` is true even of a GPU on which the first operation would crash."""
    try:
        major, minor = torch.cuda.get_device_capability(gpu)
    except (RuntimeError, AssertionError):  # A driver's own error comes again at its first use.
        return None
    built = re.findall(r"(sm|compute)_(\d+)", " ".join(torch.cuda.get_arch_list()))  # None on AMD.
    # Machine code runs on later GPUs of its own generation, and PTX on every later one.
    if not built or any(
        int(code) <= 10 * major + minor and (kind == "compute" or int(code) // 10 == major)
        for kind, code in built
    ):
        return None
    return (
        f"GPU {gpu} has compute capability {major}.{minor}, for which torch {torch.__version__} "
        "has no kernels. Install a build for it from pytorch.org, with its torchaudio, or pick "
        "other GPUs with CUDA_VISIBLE_DEVICES."
    )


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
    return torch.autocast(device.type, _HALVES.get(precision), enabled=precision in _HALVES)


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
