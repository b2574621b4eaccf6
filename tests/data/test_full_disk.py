import errno
import io

import numpy as np
import pytest
import soundfile

from unhiss.audio.encoding import Encoding

AUDIO = np.random.default_rng(0).uniform(-0.5, 0.5, (5001, 1)).astype(np.float32)


class SmallDisk(io.BytesIO):
    """As `write(2)`: it takes what fits, and refuses only when nothing does."""

    def __init__(self, room):
        super().__init__()
        self.room = room

    def write(self, data):
        if self.tell() >= self.room:
            raise OSError(errno.ENOSPC, "No space left on device")
        return super().write(data[: self.room - self.tell()])


@pytest.mark.parametrize("kind", ["wav16", "wav24", "float", "flac16", "flac24"])
def test_audio_that_the_disk_cuts_short_is_an_error(kind):
    def write(room):
        Encoding(kind, 8000, "a comment").write(disk := SmallDisk(room), [AUDIO], AUDIO.shape)
        return disk.getvalue()

    whole = write(10**6)
    assert write(len(whole)) == whole
    np.testing.assert_allclose(soundfile.read(io.BytesIO(whole))[0], AUDIO[:, 0], atol=2**-16)
    for room in 0, 20, len(whole) // 2, len(whole) - 100, len(whole) - 1:
        with pytest.raises(OSError, match="No space left"):
            write(room)
