"""Counted TFLOP a sample at the true 7B size with a frozen tower: python flops.py QWEN_7B_FOLDER

The folder needs the config and tokenizer files only. Steps have 128 samples on 8 ranks. Padding is not counted.
"""

import sys
import tempfile

from transformers import AutoConfig
from workloads import GROUP_SIZES, write_workloads

from vlsft.batching.pack import build_pack
from vlsft.batching.plan import plan_rounds
from vlsft.encoding.prepare import prepare_training
from vlsft.model.devices import PACK_TOKENS
from vlsft.model.families import family_of
from vlsft.model.tuning import apply_tuning
from vlsft.model.weights import empty_model
from vlsft.model.work import Work, costs_of
from vlsft.options.parse import parse_options
from vlsft.options.sft import SftOptions

SAMPLES, RANKS = 128, 8


def plain_flops(model, work, row):
    """With the head on labels only, and with recomputation and all logits."""
    text = model.config.text_config
    matrices = sum(weight.numel() for weight in model.model.language_model.layers.parameters() if weight.ndim == 2)
    forward = len(row) * 2 * matrices + text.num_hidden_layers * 2 * text.hidden_size * len(row) * (len(row) + 1)
    head, tower = 6 * model.lm_head.weight.numel(), sum(map(work.of_picture, row.pictures))
    return tower + 3 * forward + head * int(row.labelled.sum()), tower + 4 * forward + head * len(row)


print("| workload | tokens a row | vlsft | plain at its best | plain, recomputed, all logits |")
print("|---" * 5 + "|")
with tempfile.TemporaryDirectory() as folder:
    for name, path in write_workloads(folder, samples=SAMPLES, scale=7).items():
        flags = f"--tuner_type full --coordinates as_written --split_dataset_ratio 0 --group_size {GROUP_SIZES[name]}"
        options = parse_options(SftOptions, ["--model", sys.argv[1], "--dataset", str(path), *flags.split()])
        data = prepare_training(options)
        spec, rows = data.encoder.spec, [data.encoder.encode(sample) for sample in data.train]
        model = apply_tuning(empty_model(AutoConfig.from_pretrained(spec.folder)), options)
        family = family_of(spec.model_type)(model, spec)
        work, rounds = Work(family), plan_rounds(rows, RANKS, PACK_TOKENS["cuda"].most, costs_of(family))
        ours = sum(work.of_pack(build_pack(tree), tree.pictures) for round in rounds for tree in round.trees)
        plain = [sum(column) for column in zip(*(plain_flops(model, work, row) for row in rows), strict=True)]
        cells = " | ".join(f"{total / SAMPLES / 1e12:.0f} ({total / ours:.2f}x)" for total in plain)
        print(f"| `{name}` | {data.lengths.mean():,.0f} | {ours / SAMPLES / 1e12:.0f} | {cells} |")
