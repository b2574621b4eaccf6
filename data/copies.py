"""Files that hold the same sound, which must neither count twice nor fall across a split."""

from collections import Counter, defaultdict
from collections.abc import Container, Sequence
from pathlib import Path

from unhiss.data.survey import Clip


def find_copies(root: Path, clips: Sequence[Clip], known: Container[int] = ()) -> dict[str, str]:
    """The path of each link or copy, and that of the one file that stands for its samples.

    That is the one with a `known` fingerprint, if there is one.
    """
    groups = defaultdict(list)
    for clip in clips:
        groups[clip.content].append(clip)
    own_sounds = Counter(_folder(group[0]) for group in groups.values() if len(group) == 1)
    files = Counter(map(_folder, clips))

    def rank(clip: Clip) -> tuple[int, ...]:
        """A folder of favourites has few sounds of its own, and a copy's name has an addition."""
        folder, path = _folder(clip), root.resolve() / clip.path
        is_new, is_link = clip.fingerprint not in known, path.resolve() != path
        return is_new, is_link, -own_sounds[folder], -files[folder], len(path.stem)

    ranked = (sorted(group, key=rank) for group in groups.values() if len(group) > 1)
    return {copy.path: original.path for original, *copies in ranked for copy in copies}


def _folder(clip: Clip) -> str:
    return clip.path.rpartition("/")[0]
