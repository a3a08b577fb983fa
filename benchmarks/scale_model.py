"""Random-weight Qwen2.5-VL models for comparisons.

tiny     2 layers and the real vocabulary: for values
seventh  the 7B's 28 + 32 layers at a seventh of its width and vocabulary, so each part keeps its share: for timings
3B, 7B   the real shapes
"""

import json
from pathlib import Path

import torch
import transformers as hf

SPECIAL = [
    f"<|{name}|>"
    for name in (
        *("endoftext", "im_start", "im_end", "object_ref_start", "object_ref_end", "box_start", "box_end"),
        *("quad_start", "quad_end", "vision_start", "vision_end", "vision_pad", "image_pad", "video_pad"),
    )
]
BYTE_TOKENS = 256
REAL_TOKENS = 151643
DECODER = ("vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads")
TOWER = ("depth", "hidden_size", "intermediate_size", "num_heads")
# The tokens kept, the decoder's and the tower's sizes in the orders above, and the key heads.
SHAPES = {
    "tiny": (REAL_TOKENS, (152064, 64, 128, 2, 2), (2, 32, 64, 2), 1),
    "seventh": (21663, (21760, 512, 2704, 28, 4), (32, 192, 480, 3), 1),
    "3B": (REAL_TOKENS, (151936, 2048, 11008, 36, 16), (32, 1280, 3420, 16), 2),
    "7B": (REAL_TOKENS, (152064, 3584, 18944, 28, 28), (32, 1280, 3420, 16), 4),
}


def config_of(size, tokenizer):
    _, decoder, tower, key_heads = SHAPES[size]
    ids = {token[2:-2]: tokenizer.convert_tokens_to_ids(token) for token in SPECIAL}
    sections = [4, 6, 6] if size == "tiny" else [16, 24, 24]
    return hf.Qwen2_5_VLConfig(
        text_config={
            **dict(zip(DECODER, decoder, strict=True)),
            "num_key_value_heads": key_heads,
            "max_position_embeddings": 128000,
            "rms_norm_eps": 1e-6,
            "bos_token_id": ids["endoftext"],
            "eos_token_id": ids["im_end"],
            "initializer_range": 0.1 if size == "tiny" else 0.02,
            "rope_parameters": {"rope_type": "default", "rope_theta": 1e6, "mrope_section": sections},
        },
        vision_config={
            **dict(zip(TOWER, tower, strict=True)),
            "out_hidden_size": decoder[1],
            "tokens_per_second": 2,
            "fullatt_block_indexes": [1] if size == "tiny" else [7, 15, 23, 31],
        },
        image_token_id=ids["image_pad"],
        video_token_id=ids["video_pad"],
        vision_start_token_id=ids["vision_start"],
        vision_end_token_id=ids["vision_end"],
        tie_word_embeddings=size == "3B",
    )


def cut_tokenizer(source, kept):
    """The real tokenizer's first `kept` tokens, and its special ones."""
    vocab = {token: rank for token, rank in json.loads((source / "vocab.json").read_text()).items() if rank < kept}
    lines = (source / "merges.txt").read_text().splitlines()
    merges = [tuple(line.split(" ")) for line in lines if not line.startswith("#version")]
    tokenizer = hf.Qwen2Tokenizer(
        vocab=vocab | {token: kept + place for place, token in enumerate(SPECIAL)},
        merges=merges[: kept - BYTE_TOKENS],
        eos_token="<|im_end|>",
        pad_token="<|endoftext|>",
        unk_token=None,
        model_max_length=131072,
    )
    tokenizer.add_tokens(SPECIAL, special_tokens=True)
    tokenizer.add_tokens(["<tool_call>", "</tool_call>"])
    return tokenizer


def write_model(folder, size, tokenizer, chat_template, device="cpu"):
    torch.manual_seed(0)
    with torch.device(device):
        model = hf.AutoModelForImageTextToText.from_config(config_of(size, tokenizer), dtype=torch.bfloat16)
    ends = tokenizer.convert_tokens_to_ids(["<|im_end|>", "<|endoftext|>"])
    model.generation_config = hf.GenerationConfig(eos_token_id=ends, pad_token_id=ends[1])
    model.save_pretrained(folder)
    images = hf.Qwen2VLImageProcessor(min_pixels=3136, max_pixels=12845056)
    processor = hf.Qwen2_5_VLProcessor(images, tokenizer, hf.Qwen2VLVideoProcessor(), chat_template=chat_template)
    processor.save_pretrained(folder)


if __name__ == "__main__":
    import sys

    folder, size, source = sys.argv[1], sys.argv[2], Path(sys.argv[3])
    template = json.loads((source / "chat_template.json").read_text())["chat_template"]
    write_model(folder, size, cut_tokenizer(source, SHAPES[size][0]), template)
