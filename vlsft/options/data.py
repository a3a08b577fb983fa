"""Options of every command that reads a dataset."""

from typing import Annotated, Literal

from pydantic import BeforeValidator

from vlsft.options.base import Options, flag, read_json_object

FrameName = Literal["pixels", "norm1000", "norm1", "model"]


class DataOptions(Options):
    dataset: list[str] = flag([], "Data files or folders. `PATH#N` takes N rows. The flag may be repeated.")
    val_dataset: list[str] = flag([], "Validation sets, each scored apart. With one, --dataset is not split.")
    split_dataset_ratio: float = flag(
        0.01, "The share of --dataset held out for validation. An episode stays on one side.", ge=0, lt=1
    )
    data_seed: int = flag(42, "Seeds the split, the sampling of `PATH#N` and the order of samples.", ge=0)
    system: str | None = flag(None, "The system prompt, as text or the path of a file.")
    coordinates: Literal[FrameName, "as_written"] | None = flag(
        None, "The frame of the points in chat rows. Required where the answers hold points."
    )
    reply_coordinates: FrameName | None = flag(
        None, "The frame that the model writes. Default: the checkpoint's, else `model`."
    )
    dialect: str | None = flag(None, "The form in which actions are written. Default: the checkpoint's.")
    prompt: str | None = flag(None, "The prompt for episodes: a name or a YAML file. Default: the checkpoint's.")
    image_root: str | None = flag(None, "A folder in which relative image paths are looked for; also ROOT_IMAGE_DIR.")
    columns: Annotated[dict[str, str], BeforeValidator(read_json_object)] = flag(
        {}, 'Renames columns: {"theirs": "standard"}.'
    )
    loss_scale: Literal["default", "last_round", "all"] = flag(
        "default", "What is labelled: every answer, the last answer, or all text."
    )
    norm_bbox: Literal["none", "norm1000"] | None = flag(
        None, "The frame in which `<bbox>` tags are filled: resized pixels or 0-1000. Default: the reply's frame."
    )
    bbox_format: Literal["legacy", "new"] = flag(
        "legacy", "`<bbox>` tags become box tokens or a plain list; also QWENVL_BBOX_FORMAT."
    )
    skip_bad_rows: bool = flag(False, "Go on without bad rows, and write them to a file, instead of stopping.")
    dataset_num_proc: int | None = flag(None, "Workers that check the data. Default: one a core.", gt=0)
