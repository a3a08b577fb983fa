"""What decides a run's result. A resume must agree with its checkpoint in all of it."""

import hashlib
import json
import reprlib
from collections import Counter
from typing import Any

import torch
from safetensors import safe_open

from vlsft.encoding.prepare import TrainingData
from vlsft.encoding.spec import ModelSpec
from vlsft.model.load import adapter_folders
from vlsft.model.weights import ADAPTER_FILE, model_files, read_shapes
from vlsft.options.data import DataOptions
from vlsft.options.sft import RESULT_OPTIONS, SftOptions
from vlsft.options.sft_parts import TuningOptions
from vlsft.train.checkpoint.manifest import Manifest, files_hash
from vlsft.train.engine import training_dtype

_TOKENIZER_FILES = ("tokenizer.json", "vocab.json", "merges.txt", "added_tokens.json")


def describe_run(options: SftOptions, data: TrainingData, ranks: int) -> Manifest:
    spec = data.encoder.spec
    dtype = str(training_dtype(spec, options)).removeprefix("torch.")
    limits = {"min_pixels": data.convention.min_pixels, "max_pixels": data.convention.max_pixels}
    return {
        "options": options.model_dump(mode="json") | {"torch_dtype": dtype} | limits,
        "samples_per_step": options.samples_per_step(ranks),
        "base": {"name": spec.name, "sample_sha256": _sample_weights(spec, options)},
        "data": {
            "sha256": data.digest,
            "samples": dict(Counter(sample.dataset for sample in data.train)),
            "tokens": int(data.lengths.sum()),
        },
        "tokenizer_sha256": files_hash(spec.folder, (spec.folder / name for name in _TOKENIZER_FILES)),
    }


def differences(saved: Manifest, now: Manifest, weights_only: bool) -> list[str]:
    """With `weights_only`, just those that keep the saved weights from making the same model."""
    lines = _changed_options(saved, now, list(TuningOptions.model_fields if weights_only else RESULT_OPTIONS))
    if saved["base"]["sample_sha256"] != now["base"]["sample_sha256"]:
        lines.append(
            f"the weights to start from: those of {saved['base']['name']} then, others in {now['base']['name']} now"
        )
    if saved["tokenizer_sha256"] != now["tokenizer_sha256"]:
        lines.append(f"the tokenizer of {now['base']['name']}")
    if weights_only:
        return lines
    if saved["samples_per_step"] != now["samples_per_step"]:
        lines.append(
            f"samples a step: {saved['samples_per_step']} then, {now['samples_per_step']} now "
            "(--per_device_train_batch_size x --gradient_accumulation_steps x ranks)"
        )
    if saved["options"]["packing"] and not saved["options"]["packing_length"]:
        lines += _changed_options(saved, now, ["max_length"])
    if saved["data"]["sha256"] != now["data"]["sha256"]:
        lines.append(f"the training data: {_show_data(saved['data'])} then, {_show_data(now['data'])} now")
        lines += _changed_options(saved, now, [*DataOptions.model_fields, "min_pixels", "max_pixels", "max_length"])
    return list(dict.fromkeys(lines))


def _changed_options(saved: Manifest, now: Manifest, names: list[str]) -> list[str]:
    # An option that is newer than the checkpoint stood at its default.
    before = {name: saved["options"].get(name, SftOptions.model_fields[name].default) for name in names}
    return [
        f"--{name}: {_show(before[name])} then, {_show(now['options'][name])} now"
        for name in names
        if before[name] != now["options"][name]
    ]


def _show(value: Any) -> str:
    short = reprlib.Repr()
    short.maxstring = 120
    return short.repr(value) if isinstance(value, str | list) else json.dumps(value)


def _show_data(data: Manifest) -> str:
    return f"{sum(data['samples'].values()):,} samples of {data['tokens']:,} tokens (sha256 {data['sha256'][:12]})"


def _sample_weights(spec: ModelSpec, options: SftOptions) -> str:
    """A hash of the first row of every tensor. It tells one fine-tune from another, wherever either is stored."""
    paths = model_files(spec.fetch_weights())
    paths += [folder / ADAPTER_FILE for folder in adapter_folders(spec, options)]
    read_shapes(paths)  # a missing or damaged file gets its message there
    rows = []
    for path in paths:
        with safe_open(path, "pt") as file:
            for name in file.offset_keys():
                row = file.get_slice(name)[:1] if len(file.get_slice(name).get_shape()) > 1 else file.get_tensor(name)
                rows.append(hashlib.sha256(row.to(torch.float32).numpy().tobytes()).digest())
    return hashlib.sha256(b"".join(sorted(rows))).hexdigest()
