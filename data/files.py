"""Finding files in a tree, and by name."""

import os
import unicodedata
import warnings
from collections import defaultdict
from collections.abc import Sequence, Set
from pathlib import Path, PurePosixPath

AUDIO_SUFFIXES = frozenset(
    ".aac .aif .aifc .aiff .au .bwf .caf .flac .m4a .m4b .mka .mp3 .mp4 .oga .ogg .opus .rf64 "
    ".snd .sph .w64 .wav .wave .webm .wma .wv".split()
)
GENERATED_MARKER = ".unhiss"  # A file in each folder of ours, whose audio is never trained on.


def find_files(root: Path, suffixes: Set[str] = AUDIO_SUFFIXES) -> list[str]:
    """Sorted paths, relative to `root`, of its files. Links out of it are followed, once each."""
    found: list[str] = []
    visited: set[str] = set()
    top = Path(os.path.realpath(root))

    def fail(error: OSError) -> None:
        if not isinstance(error, PermissionError) or not visited:
            raise error
        warnings.warn(f"Skipping {error.filename}: it may not be read.", stacklevel=1)

    def leads_elsewhere(path: Path) -> bool:
        """A link up or across the tree would bring in its neighbours, or rename a label."""
        if not path.is_symlink():
            return True
        target = Path(os.path.realpath(path))
        is_inside = target.is_relative_to(top)
        is_walked = is_inside and all(map(_is_visible, target.relative_to(top).parts))
        return not (is_walked or top.is_relative_to(target))

    for folder, subfolders, names in os.walk(root, onerror=fail, followlinks=True):
        real, relative = os.path.realpath(folder), Path(folder).relative_to(root)
        prefix = "".join(f"{part}/" for part in relative.parts)
        if real in visited or (GENERATED_MARKER in names and relative.parts):
            subfolders.clear()
            continue
        visited.add(real)
        inner, files = (filter(_is_visible, entries) for entries in (subfolders, names))
        subfolders[:] = sorted(name for name in inner if leads_elsewhere(Path(folder, name)))
        found += [prefix + name for name in files if name[name.rfind(".") :].lower() in suffixes]
    return sorted(found)


def _is_visible(name: str) -> bool:
    return not name.startswith(".") and name != "__MACOSX"


class FileFinder:
    """Matches a name to files by the end of its path, in any case, with or without extension."""

    def __init__(self, paths: Sequence[str]) -> None:
        self._whole: dict[tuple[str, ...], list[str]] = defaultdict(list)
        self._endings: dict[tuple[str, ...], list[str]] = defaultdict(list)
        for path in paths:
            for parts in (self._parts(path), self._parts(str(PurePosixPath(path).with_suffix("")))):
                self._whole[parts].append(path)
                for start in range(1, len(parts)):
                    self._endings[parts[start:]].append(path)

    def find(self, name: str) -> list[str]:
        matches = self._find(name)
        if len(matches) > 1:  # Letter case counts only where it tells files apart.
            spelled = f"/{name}".replace("\\", "/")
            return [path for path in matches if spelled.endswith(f"/{path}")] or matches
        return matches

    def _find(self, name: str) -> list[str]:
        parts = self._parts(name)
        if parts not in self._whole and parts in self._endings:
            return self._endings[parts]
        tails = (parts[start:] for start in range(len(parts)))
        return next((self._whole[tail] for tail in tails if tail in self._whole), [])

    @staticmethod
    def _parts(path: str) -> tuple[str, ...]:
        return PurePosixPath(unicodedata.normalize("NFC", path).casefold().replace("\\", "/")).parts
