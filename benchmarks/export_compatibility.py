"""Load exports in transformers 4.57, and adapters from ms-swift here. Both need installs that the tests lack.

    pip install --no-deps --target OLD transformers==4.57.6 'huggingface_hub<1' 'tokenizers<0.23' \\
        requests urllib3 charset_normalizer
    python -m benchmarks.export_compatibility --old-transformers OLD
    python -m benchmarks.export_compatibility --swift-python PEER/bin/python --swift-model MODEL

MODEL is a small Qwen2.5-VL with the real vocabulary, which ms-swift needs.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import torch

from tests.support.checkpoints import LORA, command, write_rows
from vlsft.cli.main import main as vlsft
from vlsft.demo.tiny_model import build_model
from vlsft.encoding.spec import FAMILIES

# Run by each other install. It prints the last logits for each MODEL or MODEL+ADAPTER.
LOGITS = """
import json, sys, torch, transformers as hf
from PIL import Image
turn = {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": "Open the settings."}]}
results = []
for folder, _, adapter in (argument.partition("+") for argument in sys.argv[1:]):
    processor = hf.AutoProcessor.from_pretrained(folder)
    model, report = hf.AutoModelForImageTextToText.from_pretrained(folder, dtype="float32", output_loading_info=True)
    assert not any(report.values()), report
    if model.config.model_type == "idefics3":  # 4.57 numbers this tower's patches otherwise, in any checkpoint
        model.model.vision_model.embeddings.position_embedding.weight.data.zero_()
    if adapter:
        model = __import__("peft").PeftModel.from_pretrained(model, adapter)
    text = processor.apply_chat_template([turn], add_generation_prompt=True)
    inputs = processor(text=[text], images=[Image.new("RGB", (300, 500), "teal")], return_tensors="pt")
    with torch.no_grad():
        results.append(model(**inputs).logits[0, -1, :500].tolist())
print(json.dumps([hf.__version__, results]))
"""


def logits(models: list[str], python: str = sys.executable, **environment: str) -> tuple[str, list[torch.Tensor]]:
    output = subprocess.check_output([python, "-c", LOGITS, *models], env=os.environ | environment, text=True)
    version, results = json.loads(output.splitlines()[-1])
    return version, list(map(torch.tensor, results))


def report(what: str, ours: torch.Tensor, theirs: torch.Tensor, untuned: torch.Tensor) -> None:
    error, effect = (float((other - theirs).norm() / theirs.norm()) for other in (ours, untuned))
    print(f"{what}: relative error {error:.1g}; training moved the logits by {effect:.1g}")
    assert error < 1e-4 < effect / 100


def merge(adapter: Path) -> str:
    assert vlsft(["export", "--adapters", str(adapter), "--merge_lora", "true", "--torch_dtype", "float32"]) == 0
    return f"{adapter}-merged"


def check_old_transformers(folder: Path, rows: Path, old: str) -> None:
    cases = [(family, tied) for family in FAMILIES for tied in (False, True)]
    exports, references = [], []
    for family, tied in cases:
        base, run = build_model(folder / f"{family}-{tied}", family, tied=tied), folder / f"run-{family}-{tied}"
        flags = [*LORA, "--max_steps", 2, "--learning_rate", 1e-2, "--max_pixels", 128 * 128]
        assert vlsft(command(base, rows, run, *flags)) == 0
        exports.append(merge(run / "checkpoint-2"))
        untuned = folder / f"untuned-{family}-{tied}"  # for its processor at the trained limit
        assert (
            vlsft(["export", "--model", str(base), "--max_pixels", str(128 * 128), "--output_dir", str(untuned)]) == 0
        )
        references += [f"{untuned}+{run}/checkpoint-2", str(untuned)]
    (version, loaded), (_, expected) = logits(exports, PYTHONPATH=old), logits(references)
    for index, (family, tied) in enumerate(cases):
        report(f"{family}{', tied,' * tied} in transformers {version}", loaded[index], *expected[2 * index :][:2])


def check_swift_adapter(folder: Path, rows: Path, python: str, model: str) -> None:
    words = command(model, rows, folder / "swift", *LORA, "--max_steps", 2, "--learning_rate", 1e-2)
    words += ["--modules_to_save", "merger", "--model_type", "qwen2_5_vl", "--template", "qwen2_5_vl"]
    words += ["--use_cpu", "true", "--check_model", "false", "--torch_dtype", "float32", "--fp16", "false"]
    offline = {"USE_HF": "1", "HF_HUB_OFFLINE": "1", "LOCAL_RANK": "-1"}  # a run in this process has set the last
    swift = Path(python).with_name("swift")
    subprocess.run([swift, *words], cwd=rows.parent, env=os.environ | offline, check=True, stdout=sys.stderr)
    adapter = folder / "swift/checkpoint-2"
    (_, (merged,)), (_, expected) = logits([merge(adapter)]), logits([f"{model}+{adapter}", model], python)
    report("an adapter of ms-swift, merged here", merged, *expected)
    assert vlsft(command(model, rows, folder / "onwards", "--adapters", adapter, "--max_steps", 1)) == 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("--old-transformers", "--swift-python", "--swift-model"):
        parser.add_argument(name, type=os.path.abspath)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        rows = write_rows(Path(scratch) / "rows")
        if arguments.old_transformers:
            check_old_transformers(Path(scratch), rows, arguments.old_transformers)
        if arguments.swift_python:
            check_swift_adapter(Path(scratch), rows, arguments.swift_python, arguments.swift_model)


if __name__ == "__main__":
    main()
