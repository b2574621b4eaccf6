"""Weight averages that work on any model: see docs/averages.md."""

from unhiss.ema.classic import EMA
from unhiss.ema.combine import average_state_dicts
from unhiss.ema.karras import KarrasEMA
from unhiss.ema.post_hoc import PostHocEMA
from unhiss.ema.profiles import gamma_to_sigma_rel, sigma_rel_to_gamma
from unhiss.ema.synthesis import synthesize_state_dict

__all__ = [
    "EMA",
    "KarrasEMA",
    "PostHocEMA",
    "average_state_dicts",
    "gamma_to_sigma_rel",
    "sigma_rel_to_gamma",
    "synthesize_state_dict",
]
