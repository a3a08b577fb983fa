"""Options of every command that opens a model."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, model_validator

from vlsft.errors import UserError
from vlsft.options.base import Count, Options, flag

FLASH_SPELLINGS = ("flash_attention_2", "flash_attention_3", "flash_attention_4")


def _one_flash(value: Any) -> Any:
    return "flash_attn" if value in FLASH_SPELLINGS else value


class ModelOptions(Options):
    model: str | None = flag(None, "A model or checkpoint folder, or a name on the Hugging Face hub.")
    adapters: list[str] = flag([], "LoRA checkpoints to apply. Without --model, the first one names its base.")
    model_revision: str | None = flag(None, "The branch, tag or commit of a hub model.")
    torch_dtype: Literal["bfloat16", "float16", "float32"] | None = flag(
        None, "The type that the model computes in. Default: the model's own."
    )
    attn_impl: Annotated[Literal["sdpa", "eager", "flash_attn"] | None, BeforeValidator(_one_flash)] = flag(
        None, "flash-attn's attention kernels or PyTorch's; all are exact. By default both are tried."
    )
    use_cpu: bool = flag(False, "Run on the CPU even where there is a GPU.")
    max_pixels: Count | None = flag(
        None, "The largest area of a resized screenshot; also MAX_PIXELS. Default: the checkpoint's or model's.", gt=0
    )
    min_pixels: Count | None = flag(None, "The smallest area of a resized screenshot; also MIN_PIXELS.", gt=0)
    image_max_token_num: Count | None = flag(None, "--max_pixels in image tokens; also IMAGE_MAX_TOKEN_NUM.", gt=0)
    image_min_token_num: Count | None = flag(None, "--min_pixels in image tokens; also IMAGE_MIN_TOKEN_NUM.", gt=0)
    max_length: Count | None = flag(
        None, "The most tokens in a row, images included. A longer row is a bad row. Default: the model's limit.", gt=0
    )
    max_pack_tokens: Count | None = flag(
        None, "The most tokens in one forward pass. It changes speed and memory, never the result. Default: auto.", gt=0
    )
    ddp_timeout: Count = flag(1800, "Seconds that a rank or a machine waits for the others.", gt=0, le=10**9)

    def model_source(self) -> str:
        """Where the config, tokenizer and convention are looked for."""
        if self.model:
            return self.model
        if self.adapters:
            return self.adapters[0]
        raise UserError("--model is required: a folder, or a name on the Hugging Face hub.")

    def pixel_limits(self, token_area: int) -> tuple[int | None, int | None]:
        """The least and most pixels asked for, where one image token covers `token_area` of them."""
        least = self.image_min_token_num * token_area if self.image_min_token_num else self.min_pixels
        ceilings = [self.max_pixels, self.image_max_token_num and self.image_max_token_num * token_area]
        return least, min(filter(None, ceilings), default=None)

    @model_validator(mode="after")
    def _pixel_limits_are_ordered(self) -> Self:
        if self.min_pixels and self.max_pixels and self.min_pixels > self.max_pixels:
            raise ValueError(f"--min_pixels {self.min_pixels} is above --max_pixels {self.max_pixels}")
        return self
