"""Files that hold the same sound, which must neither count twice nor fall across a split."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from unhiss.data.survey import Clip


def find_copies(root: Path, clips: Sequence[Clip]) -> dict[str, str]:
    """The path of each link or copy, and that of the one file that stands for its samples."""
    groups = defaultdict(list)
    for clip in clips:
        groups[clip.content].append(clip.path)
    own_sounds = Counter(_folder(paths[0]) for paths in groups.values() if len(paths) == 1)
    files = Counter(_folder(clip.path) for clip in clips)

    def rank(path: str) -> tuple[bool, int, int, int, str]:
        """A folder of favourites has few sounds of its own, and a copy's name has an addition."""
        folder, stem = _folder(path), Path(path).stem
        is_link = (root / path).resolve() != root.resolve() / path
        return is_link, -own_sounds[folder], -files[folder], len(stem), path

    ranked = (sorted(paths, key=rank) for paths in groups.values() if len(paths) > 1)
    return {copy: original for original, *copies in ranked for copy in copies}


def _folder(path: str) -> str:
    return path.rpartition("/")[0]
