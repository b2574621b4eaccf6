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
from unhiss.errors import explain_broken_pytorch as _explain_broken_pytorch

# In a checkout four subpackages are links to folders beside this one. Git for Windows writes
# links as text files.
if not (_Path(__file__).parent / "configs").is_dir():
    __path__.append(str(_Path(__file__).parent.parent))

# PyTorch reads this on import. Without it, an operation that MPS lacks is an error.
if _sys.platform == "darwin":
    _os.environ.setdefault("PYTORCH_ENABLE_MPS_FALLBACK", "1")

if TYPE_CHECKING:
    from unhiss.audio.spectrograms import spectrogram
    from unhiss.condition import Condition, Sizes
    from unhiss.conditioning.base import Conditioner
    from unhiss.editing.reading import read_audio
    from unhiss.inference.controls import Control
    from unhiss.inference.model import Model, load
    from unhiss.inference.writing import Take
    from unhiss.keys import Option
    from unhiss.registry import register
    from unhiss.training.api import train
    from unhiss.training.runs import Run, find_runs
    from unhiss.training.surveying import Survey, survey

__all__ = [
    "Condition",
    "Conditioner",
    "Control",
    "InputError",
    "Model",
    "Option",
    "Run",
    "Sizes",
    "Survey",
    "Take",
    "find_runs",
    "load",
    "read_audio",
    "register",
    "spectrogram",
    "survey",
    "train",
]
_MODULES = {
    "Condition": "condition",
    "Conditioner": "conditioning.base",
    "Control": "inference.controls",
    "Model": "inference.model",
    "Option": "keys",
    "Run": "training.runs",
    "Sizes": "condition",
    "Survey": "training.surveying",
    "Take": "inference.writing",
    "find_runs": "training.runs",
    "load": "inference.model",
    "read_audio": "editing.reading",
    "register": "registry",
    "spectrogram": "audio.spectrograms",
    "survey": "training.surveying",
    "train": "training.api",
}


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that `--help` and config errors do not wait for torch.
    if name in _MODULES:
        with _explain_broken_pytorch():
            return getattr(_import_module(f"unhiss.{_MODULES[name]}"), name)
    raise AttributeError(f"module 'unhiss' has no attribute {name!r}")
