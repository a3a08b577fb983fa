"""Models of the real architectures at a toy size, with random weights. Nothing is downloaded."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers as hf

from vlsft.demo import tiny_tokenizers

COMMON_TEXT = (
    "system\nYou are a helpful assistant.\n\n",
    "user\nUser: Goal: tap the icon on the screen, then open the app. Previous actions: none. What is the next step?",
    "assistant\nAssistant: Thought: the button is in this screenshot.\nAction: click(start_box='(1,2)')",
    '{"name": "mobile_use", "arguments": {"action": "click", "coordinate": [1, 2], "text": "type swipe"}}\n',
)
EMBEDDING_MULTIPLE = 64  # as in the real models, the embedding has spare rows


@dataclass(frozen=True)
class Shape:
    width: int = 64
    mlp: int = 128
    layers: int = 2
    heads: int = 4
    kv_heads: int = 2
    tower_width: int = 32
    tower_layers: int = 2
    tower_heads: int = 2
    tile: int = 64  # SmolVLM's tile side, a multiple of 32
    tied: bool = False  # whether the head shares the embedding's weights
    init_std: float = 0.1  # large, so that an error in a position or a pixel shows in the loss
    dtype: str = "float32"
    seed: int = 0
    corpus: Sequence[str] = COMMON_TEXT  # the text that the tokenizer learns its merges from


def build_model(folder: str | Path, model_type: str = "qwen2_5_vl", **shape: Any) -> Path:
    """Write weights, tokenizer and processor to `folder`. The keywords are the fields of `Shape`."""
    sizes = Shape(**shape)
    config, processor, stop_tokens = _FAMILIES[model_type](sizes)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(sizes.seed)
        model = hf.AutoModelForImageTextToText.from_config(config, dtype=getattr(torch, sizes.dtype))
    model.generation_config = hf.GenerationConfig(
        eos_token_id=processor.tokenizer.convert_tokens_to_ids(stop_tokens),
        pad_token_id=processor.tokenizer.pad_token_id,
    )
    hf.utils.logging.disable_progress_bar()
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return Path(folder)


Parts = tuple[Any, Any, list[str]]  # config, processor, stop tokens


def _decoder(shape: Shape, tokenizer: Any) -> dict[str, Any]:
    return {
        "vocab_size": (len(tokenizer) // EMBEDDING_MULTIPLE + 1) * EMBEDDING_MULTIPLE,
        "hidden_size": shape.width,
        "intermediate_size": shape.mlp,
        "num_hidden_layers": shape.layers,
        "num_attention_heads": shape.heads,
        "num_key_value_heads": shape.kv_heads,
        "initializer_range": shape.init_std,
        "rms_norm_eps": 1e-6,
        "bos_token_id": tokenizer.convert_tokens_to_ids("<|endoftext|>"),
        "eos_token_id": tokenizer.eos_token_id,
    }


def _qwen_config(kind: Any, shape: Shape, tokenizer: Any, text: dict[str, Any], tower: dict[str, Any]) -> Any:
    token_id = tokenizer.convert_tokens_to_ids
    return kind(
        text_config=_decoder(shape, tokenizer) | {"max_position_embeddings": 128000} | text,
        vision_config={
            "depth": shape.tower_layers,
            "hidden_size": shape.tower_width,
            "intermediate_size": 2 * shape.tower_width,
            "num_heads": shape.tower_heads,
            "out_hidden_size": shape.width,
            "initializer_range": shape.init_std,
            **tower,
        },
        image_token_id=token_id("<|image_pad|>"),
        video_token_id=token_id("<|video_pad|>"),
        vision_start_token_id=token_id("<|vision_start|>"),
        vision_end_token_id=token_id("<|vision_end|>"),
        tie_word_embeddings=shape.tied,
    )


def _mrope(shape: Shape, spatial_share: float) -> dict[str, Any]:
    """Splits a head's frequencies between time, height and width."""
    frequencies = shape.width // shape.heads // 2
    spatial = int(frequencies * spatial_share)
    return {"rope_type": "default", "rope_theta": 1e6, "mrope_section": [frequencies - 2 * spatial, spatial, spatial]}


def _qwen2_5_vl(shape: Shape) -> Parts:
    tokenizer = tiny_tokenizers.qwen_tokenizer(shape.corpus)
    text = {"rope_parameters": _mrope(shape, 24 / 64)}
    tower = {"fullatt_block_indexes": [shape.tower_layers - 1], "tokens_per_second": 2}
    images = hf.Qwen2VLImageProcessor(size={"shortest_edge": 3136, "longest_edge": 12845056})
    processor = hf.Qwen2_5_VLProcessor(
        images, tokenizer, hf.Qwen2VLVideoProcessor(), chat_template=tiny_tokenizers.QWEN2_5_CHAT
    )
    return _qwen_config(hf.Qwen2_5_VLConfig, shape, tokenizer, text, tower), processor, ["<|im_end|>", "<|endoftext|>"]


def _qwen3_vl(shape: Shape) -> Parts:
    tokenizer = tiny_tokenizers.qwen_tokenizer(shape.corpus)
    rope = _mrope(shape, 20 / 64) | {"mrope_interleaved": True}
    text = {"rope_parameters": rope, "head_dim": shape.width // shape.heads}
    deepstack = list(range(min(shape.tower_layers, shape.layers, 3)))
    tower = {"num_position_embeddings": 64, "deepstack_visual_indexes": deepstack}
    images = hf.Qwen2VLImageProcessor(
        size={"shortest_edge": 65536, "longest_edge": 16777216},
        patch_size=16,
        image_mean=[0.5] * 3,
        image_std=[0.5] * 3,
    )
    processor = hf.Qwen3VLProcessor(
        images, tokenizer, hf.Qwen3VLVideoProcessor(), chat_template=tiny_tokenizers.QWEN3_CHAT
    )
    return _qwen_config(hf.Qwen3VLConfig, shape, tokenizer, text, tower), processor, ["<|im_end|>", "<|endoftext|>"]


def _smolvlm(shape: Shape) -> Parts:
    tokenizer: Any = tiny_tokenizers.smol_tokenizer(shape.corpus)
    patch, shuffle = 16, 2
    decoder = {"model_type": "llama", "max_position_embeddings": 8192, "pad_token_id": tokenizer.pad_token_id}
    config = hf.Idefics3Config(
        text_config=_decoder(shape, tokenizer) | decoder,
        vision_config={
            "num_hidden_layers": shape.tower_layers,
            "hidden_size": shape.tower_width,
            "intermediate_size": 2 * shape.tower_width,
            "num_attention_heads": shape.tower_heads,
            "image_size": shape.tile,
            "patch_size": patch,
            "initializer_range": shape.init_std,
        },
        scale_factor=shuffle,
        image_token_id=tokenizer.convert_tokens_to_ids("<image>"),
        tie_word_embeddings=shape.tied,
    )
    images = hf.Idefics3ImageProcessor(
        size={"longest_edge": 4 * shape.tile}, max_image_size={"longest_edge": shape.tile}
    )
    processor = hf.Idefics3Processor(
        images, tokenizer, image_seq_len=(shape.tile // patch // shuffle) ** 2, chat_template=tiny_tokenizers.SMOL_CHAT
    )
    return config, processor, ["<end_of_utterance>"]


_FAMILIES: dict[str, Callable[[Shape], Parts]] = {
    "qwen2_5_vl": _qwen2_5_vl,
    "qwen3_vl": _qwen3_vl,
    "idefics3": _smolvlm,
}
