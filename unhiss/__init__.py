"""Train audio diffusion models and sample from them.

model = unhiss.load("exp/my_run")
audio = model.generate(4, label="kick")
"""

import os as _os
import sys as _sys
from importlib import import_module as _import_module
from pathlib import Path as _Path
from typing import TYPE_CHECKING, Any

from unhiss.errors import InputError as InputError
from unhiss.errors import explain_broken_pytorch as _explain_broken_pytorch

# In a checkout four subpackages are links to folders beside this one. Git for Windows writes
# links as text files.
if not (_Path(__file__).parent / "configs").is_dir():
    __path__.append(str(_Path(__file__).parent.parent))

# PyTorch reads this on import. Without it, an operation that MPS lacks is an error.
if _sys.platform == "darwin":
    _os.environ.setdefault("PYTORCH_ENABLE_MPS_FALLBACK", "1")

if TYPE_CHECKING:  # `as` marks a name as exported.
    from unhiss.audio.spectrograms import spectrogram as spectrogram
    from unhiss.condition import Condition as Condition
    from unhiss.condition import Sizes as Sizes
    from unhiss.conditioning.base import Conditioner as Conditioner
    from unhiss.editing.reading import read_audio as read_audio
    from unhiss.inference.controls import Control as Control
    from unhiss.inference.model import Model as Model
    from unhiss.inference.model import load as load
    from unhiss.inference.writing import Take as Take
    from unhiss.keys import Option as Option
    from unhiss.registry import register as register
    from unhiss.training.api import train as train
    from unhiss.training.runs import Run as Run
    from unhiss.training.runs import find_runs as find_runs
    from unhiss.training.surveying import Survey as Survey
    from unhiss.training.surveying import survey as survey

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
__all__ = sorted(["InputError", *_MODULES])


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that `--help` and config errors do not wait for torch.
    if name in _MODULES:
        with _explain_broken_pytorch():
            return getattr(_import_module(f"unhiss.{_MODULES[name]}"), name)
    raise AttributeError(f"module 'unhiss' has no attribute {name!r}")
