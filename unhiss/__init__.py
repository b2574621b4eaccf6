"""Train audio diffusion models and sample from them.

model = unhiss.load("exp/my_run")
audio = model.generate(4, label="kick")
"""

import os as _os
import sys as _sys
from importlib import import_module as _import_module
from pathlib import Path as _Path
from typing import TYPE_CHECKING, Any

from unhiss.errors import InputError

# In a checkout four subpackages are links to folders beside this one. Git for Windows writes
# links as text files.
if not (_Path(__file__).parent / "configs").is_dir():
    __path__.append(str(_Path(__file__).parent.parent))

# PyTorch reads this on import. Without it, an operation that MPS lacks is an error.
if _sys.platform == "darwin":
    _os.environ.setdefault("PYTORCH_ENABLE_MPS_FALLBACK", "1")

if TYPE_CHECKING:
    from unhiss.inference.model import Model, load

__all__ = ["InputError", "Model", "load"]


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that `--help` and config errors do not wait for torch.
    if name in __all__:
        return getattr(_import_module("unhiss.inference.model"), name)
    raise AttributeError(f"module 'unhiss' has no attribute {name!r}")
