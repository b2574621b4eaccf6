"""An embedding from a Hugging Face audio model. Needs the `pretrained` extra."""

import math
from typing import Any

import soxr
import torch
from torch import Tensor

from unhiss.errors import InputError
from unhiss.paths import user_path

_BATCH = 8


class Pretrained:
    """CLAP's own embedding, or the mean over time of an encoder's last layer."""

    hears_stereo = False

    def __init__(self, name: str, device: torch.device) -> None:
        try:
            import transformers
        except ImportError:
            raise InputError(
                f"evaluate.embedding={name} needs transformers. Run `pip install .[pretrained]` "
                "in the checkout, or drop the key."
            ) from None
        self.name, self._device = name, device
        source = str(user_path(name)) if user_path(name).is_dir() else name
        options: Any = {"trust_remote_code": False}
        transformers.logging.set_verbosity_error()  # It lists the weights of unused heads.
        try:
            self._extract = transformers.AutoFeatureExtractor.from_pretrained(source, **options)
            self._rate = self._extract.sampling_rate
            model = transformers.AutoModel.from_pretrained(source, **options)
        except Exception as error:  # The hub, the files and the model fail in many ways.
            cause = str(error).strip().partition("\n")[0]
            raise InputError(
                f"evaluate.embedding={name} is not an audio model that can be loaded: {cause} Give "
                "spectral, log_mel, a folder, or a hub name such as facebook/wav2vec2-base-960h."
            ) from None
        model = model.get_encoder() if model.config.is_encoder_decoder else model
        self._model = model.to(device, torch.float32).eval()

    @torch.no_grad()
    def __call__(self, audio: Tensor, rate: int) -> Tensor:
        audio = 0.9 * audio / audio.abs().amax(1, keepdim=True).clamp(min=1e-20)
        audio = torch.nn.functional.pad(audio, (0, max(0, rate // 10 - audio.shape[1])))
        return torch.cat([self._embed(part, rate) for part in audio.split(_BATCH)])

    def _embed(self, audio: Tensor, rate: int) -> Tensor:
        clips = [soxr.resample(clip.numpy(), rate, self._rate) for clip in audio]
        inputs = self._extract(clips, sampling_rate=self._rate, return_tensors="pt")
        inputs = inputs.to(self._device)
        if hasattr(self._model, "get_audio_features"):
            features = self._model.get_audio_features(**inputs)
            return getattr(features, "pooler_output", features).cpu()
        states = self._model(**inputs).last_hidden_state
        # Whisper pads to 30 s, and its padding would drown the sound.
        share = len(clips[0]) / getattr(self._extract, "n_samples", len(clips[0]))
        return states[:, : math.ceil(share * states.shape[1])].mean(1).cpu()
