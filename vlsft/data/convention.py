"""What a model is trained to read and write. It travels with the checkpoint, so inference needs no flags to agree."""

from dataclasses import dataclass, field
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from vlsft.data.prompt import Prompt, load_prompt
from vlsft.errors import UserError
from vlsft.gui.frames import Frame

FILE_NAME = "vlsft.json"


@dataclass(frozen=True)
class Convention:
    frame: Frame | None = None  # None when points were trained as written
    dialect: str | None = None  # None until the data or a flag names one
    prompt: Prompt = field(default_factory=lambda: load_prompt("default"))
    system: str | None = None
    min_pixels: int | None = None
    max_pixels: int | None = None

    def save(self, folder: str | Path) -> None:
        (Path(folder) / FILE_NAME).write_bytes(TypeAdapter(Convention).dump_json(self, indent=2) + b"\n")

    @staticmethod
    def load(folder: str | Path) -> "Convention | None":
        """None for a model that was not trained here."""
        path = Path(folder) / FILE_NAME
        if not path.is_file():
            return None
        try:
            return TypeAdapter(Convention).validate_json(path.read_text(encoding="utf-8-sig"))
        except ValidationError as error:
            first = error.errors()[0]
            raise UserError(f"{path} is damaged: {' '.join([*map(str, first['loc']), first['msg']])}") from None
        except (OSError, UnicodeDecodeError) as error:
            raise UserError(f"{path} cannot be read: {error}") from None
