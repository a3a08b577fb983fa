"""Options of `vlsft data`."""

from typing import ClassVar, Self

from pydantic import model_validator

from vlsft.options.base import flag
from vlsft.options.data import DataOptions
from vlsft.options.model import ModelOptions

MAX_SHOWN_SAMPLES = 1000


class DataCommandOptions(ModelOptions, DataOptions):
    positionals: ClassVar[tuple[str, ...]] = ("dataset",)

    @property
    def names_model(self) -> bool:
        return bool(self.model or self.adapters)

    @model_validator(mode="after")
    def _names_datasets(self) -> Self:
        if not self.dataset:
            raise ValueError("--dataset is required")
        if self.val_dataset:
            raise ValueError("--val_dataset has no meaning here: name that data with --dataset")
        needing_model = [name for name in ("max_length", "max_pixels", "min_pixels") if getattr(self, name)]
        if needing_model and not self.names_model:
            raise ValueError(f"--{needing_model[0]} needs --model")
        return self


class CheckOptions(DataCommandOptions):
    """Print counts, the action mix, image sizes and all problems; with --model, token lengths too.

    The exit status is 2 if there are problems.
    """

    json_output: bool = flag(False, "Print one JSON object.")
    aliases: ClassVar[dict[str, str]] = {"json": "json_output"}


class ShowOptions(DataCommandOptions):
    """Write one HTML page of samples: screenshots, the answer drawn on them, and the labelled tokens."""

    output: str = flag("samples.html", "The page. Only a page that vlsft wrote is replaced.")
    limit: int = flag(50, "The most samples to show, spread evenly over the data.", gt=0, le=MAX_SHOWN_SAMPLES)


class DataExportOptions(DataCommandOptions):
    """Write the samples as ms-swift chat JSONL, with points in the frame of --reply_coordinates."""

    output: str = flag(..., "The JSONL file.")
    overwrite: bool = flag(False, "Replace --output if it exists.")
