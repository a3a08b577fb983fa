"""Where a demo writes: never over what is already there."""

import itertools
from pathlib import Path

from vlsft.errors import UserError


def claim_folder(wanted: str | None) -> Path:
    """`wanted`, which must be new or empty, or else the first free one of output/demo, output/demo-2 and so on."""
    defaults = (Path("output", f"demo-{number}" if number > 1 else "demo") for number in itertools.count(1))
    folder = Path(wanted).expanduser() if wanted else next(path for path in defaults if not path.exists())
    try:
        folder.mkdir(parents=True, exist_ok=bool(wanted))
        if any(folder.iterdir()):
            raise UserError(f"--output_dir {folder} is not empty. Name a new or empty folder.")
    except OSError as error:
        raise UserError(f"cannot make the folder {folder}: {error.strerror}. Name another with --output_dir.") from None
    return folder
