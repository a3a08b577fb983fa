"""Everything but the files that decides which samples a dataset gives."""

from dataclasses import dataclass

from vlsft.data.convention import Convention
from vlsft.data.sample import Screenshot
from vlsft.gui.frames import Frame
from vlsft.gui.resize import ResizeRule
from vlsft.options.data import DataOptions


@dataclass(frozen=True)
class Settings:
    options: DataOptions
    convention: Convention
    resize: ResizeRule | None
    model_frame: Frame  # what `--coordinates model` means
    held_out: bool
    need_images: bool
    need_answers: bool

    @property
    def key(self) -> str:
        """Leaves out only the options known to act after reading, so that a new one cannot meet a stale cache."""
        later = {"dataset", "val_dataset", "split_dataset_ratio", "data_seed", "skip_bad_rows", "dataset_num_proc"}
        options = [(name, getattr(self.options, name)) for name in DataOptions.model_fields if name not in later]
        return repr(vars(self) | {"options": options})

    def accepted(self, screenshot: Screenshot) -> Screenshot:
        """Raises ValueError for a shape that the model cannot take."""
        try:
            if self.resize:
                self.resize(screenshot.size)
        except ValueError as error:
            raise ValueError(f"image {screenshot.path} cannot be used: {error}") from None
        return screenshot
