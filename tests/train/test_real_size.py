"""A full pack at the 3B's and 7B's real sizes on the meta device, whose tensors have shapes and no values.

Reading a value raises there, so a pass that ends reads none, which would make a GPU's host wait.
"""

import functools

import numpy as np
import pytest
import torch
from transformers import Qwen2_5_VLConfig

from tests.support.live_memory import LiveMemory
from vlsft.batching.pack import build_pack
from vlsft.batching.plan import load_of
from vlsft.batching.tree import grow_tree
from vlsft.encoding.row import Picture, Row
from vlsft.encoding.spec import read_spec
from vlsft.gui.geometry import Size
from vlsft.model import cuda_kernels, sight
from vlsft.model.packed import PackedModel, Pass
from vlsft.model.recompute import Recompute
from vlsft.model.tuning import apply_tuning
from vlsft.model.weights import empty_model
from vlsft.options.parse import parse_options
from vlsft.options.sft import SftOptions
from vlsft.train.memory import MemoryPlan

META = torch.device("meta")
SIZES = {"3B": (151936, 2048, 11008, 16, 2), "7B": (152064, 3584, 18944, 28, 4)}
LAYERS = {"3B": 36, "7B": 28}


def real_model(size):
    names = ("vocab_size", "hidden_size", "intermediate_size", "num_attention_heads", "num_key_value_heads")
    text = dict(zip(names, SIZES[size], strict=True))
    rotary = {"rope_type": "default", "rope_theta": 1e6, "mrope_section": [16, 24, 24]}
    tower = {"hidden_size": 1280, "intermediate_size": 3420, "num_heads": 16, "out_hidden_size": text["hidden_size"]}
    config = Qwen2_5_VLConfig(
        text_config=text | {"num_hidden_layers": LAYERS[size], "rope_parameters": rotary},
        vision_config=tower | {"depth": 32, "fullatt_block_indexes": [7, 15, 23, 31]},
        tie_word_embeddings=size == "3B",
    )
    return empty_model(config)


def phone_row(number):
    """800 shared tokens, a screenshot of its own and an answer of 30."""
    picture, places = Picture(number, Size(1092, 2408), 3354), np.arange(4200)
    is_image = (places >= 800) & (places < 800 + picture.tokens)
    return Row(np.ones_like(places), places >= 4170, np.stack([places] * 3), is_image, (picture,))


@pytest.fixture
def run_pass(tiny_model, monkeypatch):
    monkeypatch.setitem(sight.PATCHES_A_CALL, "meta", sight.PATCHES_A_CALL["cuda"])
    return functools.partial(measured_and_estimated, tiny_model)


def measured_and_estimated(tiny_model, size, flags, recompute):
    options = parse_options(SftOptions, ["--model", str(tiny_model), "--dataset", "unread", *flags.split()])
    with META:
        model = apply_tuning(real_model(size), options).to(torch.bfloat16)
    packed = PackedModel(model, read_spec(str(tiny_model)), META).train()
    packed.kernel = packed.sight.kernel = cuda_kernels.varlen
    pack = build_pack(grow_tree([phone_row(number) for number in range(4)]))
    pack.pixels = {picture: torch.empty(2408, 1092, 3, dtype=torch.uint8, device=META) for picture in pack.pictures}

    def add_to_its_sum(parameter):  # as DeepSpeed does
        parameter.grad.float()
        parameter.grad = None

    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.register_post_accumulate_grad_hook(add_to_its_sum)
    with LiveMemory() as memory:
        packed(pack, Pass(True, len(pack.targets), recompute)).scores[:, 0].sum().backward()

    plan = MemoryPlan(packed.family, options, pack.tree.rows, 4200, ranks=1, device_type="cuda", capacity=80e9)
    return memory, plan.footprint(load_of(pack.tree), recompute).activations


@pytest.mark.parametrize(
    ("size", "flags", "recompute"),
    [
        ("3B", "--tuner_type full", Recompute()),
        ("7B", "--tuner_type full", Recompute(products=True)),
        ("7B", "--tuner_type full", Recompute(products=True, layers=20)),
        ("7B", "--tuner_type full", Recompute(layers=28)),
        ("7B", "--tuner_type lora", Recompute()),
        ("7B", "--tuner_type lora", Recompute(products=True)),
        ("7B", "--tuner_type lora", Recompute(products=True, layers=14)),
        ("7B", "--tuner_type lora", Recompute(layers=28)),
        ("7B", "--tuner_type lora --lora_dropout 0", Recompute()),
        ("7B", "--tuner_type lora --target_modules q_proj v_proj", Recompute()),
        ("7B", "--tuner_type lora --target_modules q_proj v_proj", Recompute(products=True)),
        ("7B", "--tuner_type full --freeze_llm true --freeze_aligner false", Recompute(products=True)),
        ("3B", "--tuner_type lora --freeze_vit false", Recompute()),
        ("3B", "--tuner_type lora --use_dora true", Recompute()),
        ("3B", "--tuner_type lora --use_dora true --lora_dropout 0", Recompute(products=True)),
        ("3B", "--tuner_type full --freeze_vit false --freeze_aligner false", Recompute()),
        ("3B", "--tuner_type full --freeze_vit false --freeze_aligner false", Recompute(products=True, tower=True)),
    ],
)
def test_a_pass_takes_the_memory_that_is_estimated(run_pass, size, flags, recompute):
    memory, estimate = run_pass(size, flags, recompute)
    assert 0.8 < memory.peak / estimate < 1.05


def test_every_matrix_has_rows_that_start_on_16_bytes(run_pass):
    memory, _ = run_pass("3B", "--tuner_type full --freeze_vit false", Recompute())
    assert 11008 in memory.row_lengths
    assert [length for length in memory.row_lengths if length % 8] == []
