"""Small byte-level tokenizers with the real models' special tokens and chat forms."""

import json
from collections.abc import Iterable
from typing import Any

from tokenizers import pre_tokenizers, trainers
from transformers import GPT2Tokenizer, PreTrainedTokenizerBase, Qwen2Tokenizer

MAX_MERGES = 400

QWEN_SPECIAL = [
    *("<|endoftext|>", "<|im_start|>", "<|im_end|>"),
    *(f"<|{span}_{side}|>" for span in ("object_ref", "box", "quad", "vision") for side in ("start", "end")),
    *("<|vision_pad|>", "<|image_pad|>", "<|video_pad|>"),
]
SMOL_SPECIAL = [
    *("<|endoftext|>", "<|im_start|>", "<|im_end|>", "<global-img>"),
    *(f"<row_{row}_col_{column}>" for row in range(1, 7) for column in range(1, 7)),
    *("<fake_token_around_image>", "<image>", "<end_of_utterance>"),
]

_TURNS = """\
{%- macro body(content, image) -%}
  {%- if content is string -%}{{ content }}
  {%- else -%}
    {%- for part in content -%}{{ part.text if part.type == 'text' else image }}{%- endfor -%}
  {%- endif -%}
{%- endmacro -%}
"""
QWEN3_CHAT = (
    _TURNS
    + r"""{%- for turn in messages -%}
  {{ '<|im_start|>' ~ turn.role ~ '\n' }}
  {{- body(turn.content, '<|vision_start|><|image_pad|><|vision_end|>') ~ '<|im_end|>\n' }}
{%- endfor -%}
{{ '<|im_start|>assistant\n' if add_generation_prompt }}"""
)
QWEN2_5_CHAT = (
    r"{{ '<|im_start|>system\nYou are a helpful assistant.<|im_end|>\n' if messages[0].role != 'system' }}" + QWEN3_CHAT
)
SMOL_CHAT = (
    _TURNS
    + r"""<|im_start|>
{%- for turn in messages -%}
  {%- set said = body(turn.content, '<image>') -%}
  {%- set opens_with_image = turn.content is not string and turn.content[0].type == 'image' -%}
  {{ turn.role.capitalize() ~ (':' if opens_with_image else ': ') ~ said ~ '<end_of_utterance>\n' }}
{%- endfor -%}
{{ 'Assistant:' if add_generation_prompt }}"""
)


def qwen_tokenizer(corpus: Iterable[str]) -> PreTrainedTokenizerBase:
    tokenizer = _learn(Qwen2Tokenizer, corpus, QWEN_SPECIAL, eos_token="<|im_end|>", unk_token=None)
    tokenizer.add_tokens(["<tool_call>", "</tool_call>"])  # not special, so decoding keeps them
    return tokenizer


def smol_tokenizer(corpus: Iterable[str]) -> PreTrainedTokenizerBase:
    roles = {"bos_token": "<|im_start|>", "eos_token": "<end_of_utterance>", "pad_token": "<|im_end|>"}
    return _learn(GPT2Tokenizer, corpus, SMOL_SPECIAL, **roles)


def _learn(kind: Any, corpus: Iterable[str], special: list[str], **roles: str | None) -> PreTrainedTokenizerBase:
    """Every byte, then the merges that shorten `corpus`, then the special tokens."""
    learner = kind().backend_tokenizer
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=len(alphabet) + MAX_MERGES, initial_alphabet=alphabet, show_progress=False)
    learner.train_from_iterator(corpus, trainer)
    learnt = json.loads(learner.to_str())["model"]
    vocab = learnt["vocab"] | {token: len(learnt["vocab"]) + place for place, token in enumerate(special)}
    tokenizer = kind(vocab=vocab, merges=[tuple(pair) for pair in learnt["merges"]], **roles)
    tokenizer.add_tokens(special, special_tokens=True)
    return tokenizer
