"""The options of `vlsft export` and `vlsft verify`."""

from collections.abc import Mapping
from typing import ClassVar, Literal

from pydantic import ByteSize

from vlsft.options.base import Count, Options, flag
from vlsft.options.foreign import ForeignFlag, Unneeded, Unsupported
from vlsft.options.swift_flags import SWIFT_MODEL_FLAGS


class ExportOptions(Options):
    """Merge an adapter into its base, or strip a checkpoint to its weights."""

    foreign_flags: ClassVar[Mapping[str, ForeignFlag]] = {
        **SWIFT_MODEL_FLAGS,
        "safe_serialization": Unsupported("weights are always safetensors", (True,)),
        "exist_ok": Unsupported("an export never replaces files", (False,)),
        "push_to_hub": Unsupported("upload the folder with `hf upload`", (False,)),
        "use_cpu": Unneeded("an export always runs on the CPU"),
    }

    model: str | None = flag(None, "A whole checkpoint, or the base of --adapters where that has moved.")
    adapters: list[str] = flag([], "LoRA checkpoints, from vlsft, ms-swift or peft.")
    merge_lora: bool = flag(False, "Merge the adapters into their base. Otherwise the export is an adapter too.")
    output_dir: str | None = flag(None, "A new or empty folder. Default: CHECKPOINT-merged or CHECKPOINT-export.")
    model_revision: str | None = flag(None, "The branch, tag or commit of a hub model.")
    torch_dtype: Literal["bfloat16", "float16", "float32"] | None = flag(
        None, "The type of the weights. Default: the one that they were trained in."
    )
    max_pixels: Count | None = flag(None, "The trained limit, for a checkpoint that records none.", gt=0)
    min_pixels: Count | None = flag(None, "The same for the smallest area.", gt=0)
    max_shard_size: ByteSize = flag(ByteSize(5 * 10**9), "The largest weight file, in bytes or as `5GB`.", gt=0)


class VerifyOptions(Options):
    """Check a checkpoint's hashes, reload its model, and compare its logits with those at save time."""

    positionals: ClassVar[tuple[str, ...]] = ("checkpoint",)

    checkpoint: str = flag(..., "A checkpoint-N folder.")
    model: str | None = flag(None, "The base of a LoRA checkpoint, where that has moved.")
    use_cpu: bool = flag(False, "Run on the CPU even where there is a GPU.")
