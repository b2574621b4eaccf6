"""A progress bar on a terminal, and plain lines anywhere else."""

from tqdm import tqdm

from unhiss.log import log, progress


class Progress:
    def __init__(self, used: float, seconds: float) -> None:
        self._start = used, seconds
        self._status, self._loss = "", ""
        layout = "{percentage:3.0f}%|{bar}| {desc}"
        self._bar = progress(total=1, bar_format=layout, dynamic_ncols=True, miniters=0, leave=True)

    def advance(self, step: int, used: float, seconds: float) -> None:
        used = min(used, 1.0)
        pace = (seconds - self._start[1]) / max(used - self._start[0], 1e-12)
        self._status = f"step {step}, {tqdm.format_interval((1 - used) * pace)} left"
        if not self._bar.disable:
            self._bar.set_description_str(self._status + self._loss, refresh=False)
            self._bar.update(used - self._bar.n)

    def show_loss(self, loss: float) -> None:
        self._loss = f", loss {loss:.4f}"
        if self._bar.disable:
            log.info(self._status + self._loss)

    def close(self) -> None:
        self._bar.close()
