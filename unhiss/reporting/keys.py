"""Names of logged values that the trainer, the page and the dashboard share."""

LOSS_BY_NOISE = tuple(f"train/loss_noise_{quarter}" for quarter in (1, 2, 3, 4))
PREVIEW_KAD = "val/kad"
PREVIEW_STFT_DISTANCE = "val/stft_distance"
PREVIEW_SI_SDR = "val/si_sdr"
OF_THE_INPUT = "_input"  # Ends the name of the same score for a restorer's input.
QUALITY_TITLES = {
    PREVIEW_KAD: "KAD of the previews",
    "val/kad_log_mel": "KAD of the earlier previews, by timbre alone",
    PREVIEW_STFT_DISTANCE: "STFT distance to the recordings",
}
