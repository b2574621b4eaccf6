"""A frozen sentence encoder, for words that a model never heard. Needs the `text` extra."""

from collections.abc import Callable, Sequence
from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

from unhiss.errors import InputError

# Never taken from a checkpoint, which must not choose what is downloaded.
_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
_BATCH, _MOST_TOKENS = 128, 128
Encoder = Callable[[Sequence[str]], Tensor]  # Texts to unit vectors [texts, width].


@cache
def load_encoder() -> Encoder:
    try:
        import transformers
    except ImportError:
        raise InputError(
            "To have other words understood, run `pip install .[text]` in the checkout."
        ) from None
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        tokenize = transformers.AutoTokenizer.from_pretrained(_MODEL, trust_remote_code=False)
        model = transformers.AutoModel.from_pretrained(
            _MODEL, trust_remote_code=False, use_safetensors=True
        )
    except Exception as error:  # The hub and its files fail in many ways.
        cause = str(error).strip().partition("\n")[0]
        raise InputError(
            f"Other words need {_MODEL}, which is downloaded once, and could not be: {cause}"
        ) from None

    @torch.no_grad()
    def encode(texts: Sequence[str]) -> Tensor:
        sums = []
        for start in range(0, len(texts), _BATCH):
            part = list(texts[start : start + _BATCH])
            tokens = tokenize(
                part, padding=True, truncation=True, max_length=_MOST_TOKENS, return_tensors="pt"
            )
            states = model(**tokens).last_hidden_state
            sums.append((states * tokens["attention_mask"][..., None]).sum(1))
        return F.normalize(torch.cat(sums).float())

    return encode
