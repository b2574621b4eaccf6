"""Exports in Hugging Face repositories."""

import re
from pathlib import Path
from urllib.parse import unquote

from unhiss.errors import InputError, abridge
from unhiss.storage.export import SUFFIX

# As in the hub's own addresses, a slash in a revision is `%2F`, except in `refs/pr/1` and its like.
_REVISION = r"refs/(?:pr|convert|heads|tags)/[\w.%-]+|[\w.%-]+"
_NAME = re.compile(rf"(\w[\w.-]*/\w[\w.-]*)(?:@({_REVISION}))?(?:/(.+\.safetensors))?", re.ASCII)


def is_repository(path: Path) -> bool:
    """`owner/name[@revision][/file.safetensors]`, where `owner` is no folder here."""
    match = _NAME.fullmatch(path.as_posix())
    is_file_name = match and match[1].endswith((SUFFIX, ".pkl", ".pt"))
    return bool(match) and not is_file_name and not Path(path.parts[0]).exists()


def download_export(path: Path) -> Path:
    """The repository's export, from the hub's cache once it has been fetched."""
    match = _NAME.fullmatch(name := path.as_posix())
    assert match
    repository, revision, file = match.groups()
    try:
        import huggingface_hub
    except ImportError:
        raise InputError(
            f"{name} does not exist here. If it is a Hugging Face repository, install the hub "
            "extra: pip install 'unhiss[hub]'."
        ) from None
    pattern = re.sub(r"[\[*?]", r"[\g<0>]", file) if file else f"*{SUFFIX}"
    try:
        folder = huggingface_hub.snapshot_download(
            repository, revision=revision and unquote(revision), allow_patterns=pattern
        )
    except Exception as error:  # The hub's errors and its HTTP library's share no base.
        raise InputError(
            f"{name} does not exist here, and Hugging Face did not give it "
            f"({type(error).__name__}). Check the name and the network, and for a private "
            "repository run `hf auth login`."
        ) from None
    found = sorted(x.relative_to(folder).as_posix() for x in Path(folder).rglob(f"*{SUFFIX}"))
    if file in found or (file is None and len(found) == 1):
        return Path(folder, file or found[0])
    if file is None and found:
        raise InputError(
            f"{repository} holds several models: {abridge(found)}. Name one, as in "
            f"{name}/{found[0]}."
        )
    raise InputError(f"{repository} holds no {file or SUFFIX + ' file'}. Check the name.")
