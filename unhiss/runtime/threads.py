"""Making sure that PyTorch gets as many threads as it counts on."""

import ctypes
import os
from contextlib import suppress

import torch


def secure_threads() -> None:
    """A CPU's bf16 products leave out the share of any thread that OpenMP withholds."""
    if {"OMP_THREAD_LIMIT", "OMP_DYNAMIC"} & os.environ.keys():
        with suppress(AttributeError, OSError, TypeError):  # No OpenMP is to be found.
            openmp = ctypes.CDLL(None)
            openmp.omp_set_dynamic(0)
            torch.set_num_threads(min(torch.get_num_threads(), openmp.omp_get_thread_limit()))
