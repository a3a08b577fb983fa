"""Datasets on the Hugging Face hub."""

import os
import re
from pathlib import Path

from vlsft.errors import UserError


def is_hub_name(text: str) -> bool:
    """`owner/name[:subsets]`. Under a folder that exists it is a mistyped path, which must not reach the network."""
    match = re.fullmatch(r"(\w[\w.-]*)/\w[\w.-]*(:[\w./-]+)?", text, re.ASCII)
    return match is not None and not os.path.isdir(match[1])


def download_dataset(name: str) -> Path:
    """The whole repository, since its images may lie anywhere in it. The hub's own cache and locks apply."""
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(name, repo_type="dataset"))
    except Exception as error:  # the hub client raises its own errors, its HTTP library's, OSError and ValueError
        cause = " ".join(str(error).split())
        raise UserError(f"Dataset {name} is not a local path, and the hub did not give it: {cause}") from None
