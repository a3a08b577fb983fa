"""A training step at a real shape with random weights, beside the plain Hugging Face forward. Needs no download.

vlsft runs through its command line, optimizer included, on NPROC_PER_NODE ranks. The plain model runs forward and
backward only, on one device. It is at its best only where flash-attn and liger-kernel are installed: without the first
its tower loops over windows. The report names what it used.
"""

import argparse
import gc
import json
import os
import subprocess
import sys
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path

import torch
import torch.nn.functional as F
from PIL import Image
from scale_model import SHAPES, write_model
from transformers import AutoModelForImageTextToText, AutoProcessor
from workloads import WORDS, write_workloads

from vlsft.demo.tiny_tokenizers import QWEN2_5_CHAT, qwen_tokenizer

STEPS = 4  # the first warms up, and the last is traced
PADDED_BATCH = 4  # with all logits kept, 8 rows of this length outgrow 80 GiB


def time_vlsft(model, rows, output, samples_a_rank, ranks):
    flags = f"""--tuner_type full --coordinates as_written --save_strategy no --report_to none --add_version false
        --gradient_accumulation_steps {samples_a_rank} --max_steps {STEPS} --profile_steps {STEPS} {STEPS}
        --tower_cache_gb 0 --deepspeed zero{min(ranks, 2)}"""
    words = [sys.executable, "-m", "vlsft", "sft", "--model", model, "--dataset", rows, "--output_dir", output]
    subprocess.run([*words, *flags.split()], check=True)
    timed = [json.loads(line) for line in (output / "logging.jsonl").read_text().splitlines()][1 : STEPS - 1]
    seconds = sum(line["tokens"] / line["tokens_per_second_per_gpu"] / ranks for line in timed) / len(timed)
    events = json.loads((output / "traces/rank-0.json").read_text())["traceEvents"]
    talking = sum(event.get("dur", 0) for event in events if is_communication(event)) / 1e6
    return {
        "samples/s a device": samples_a_rank / seconds,
        "MFU": timed[-1]["mfu"],
        "step, s": seconds,
        "communicating, s": talking,
        "data wait, s": timed[-1]["data_wait_s"],
        "peak GiB": timed[-1]["memory(GiB)"],
    }


def is_communication(event):
    name = event["name"].lower()
    return name.startswith("gloo:") or (event.get("cat") == "kernel" and name.startswith("nccl"))


def plain_inputs(processor, rows):
    texts = [processor.apply_chat_template(row["messages"], tokenize=False) for row in rows]
    texts = [text.replace("<image>", "<|vision_start|><|image_pad|><|vision_end|>") for text in texts]
    images = [Image.open(path) for row in rows for path in row["images"]]
    return processor(text=texts, images=images, padding=True, padding_side="left", return_tensors="pt")


def time_plain(model, processor, rows, padded):
    """Samples a second. The answers are a row's last tokens, and preparing inputs is not timed."""
    batch, answer = PADDED_BATCH if padded else 1, 10
    (model.gradient_checkpointing_enable if padded else model.gradient_checkpointing_disable)()
    seconds = []
    for start in range(0, len(rows), batch):
        inputs = plain_inputs(processor, rows[start : start + batch]).to(model.device)
        labels = F.pad(inputs["input_ids"][:, -answer:], (inputs["input_ids"].shape[1] - answer, 0), value=-100)
        kept = {"labels": labels} if padded else {"labels": labels[:, -answer - 1 :], "logits_to_keep": answer + 1}
        started = time.perf_counter()
        model(**inputs, **kept, use_cache=False).loss.backward()
        model.lm_head.weight.grad[0, 0].item()  # waits for the device
        seconds.append(time.perf_counter() - started)
    return batch * len(seconds[1:]) / sum(seconds[1:])


def add_liger(model):
    """Its norms and SwiGLU. Its fused loss would gain nothing, as only the answer's logits are made."""
    from liger_kernel.transformers import apply_liger_kernel_to_qwen2_5_vl

    apply_liger_kernel_to_qwen2_5_vl(model=model, fused_linear_cross_entropy=False)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", choices=SHAPES, default="3B")
    parser.add_argument("--scale", type=float, default=7.0, help="7 gives real screenshots and prompts")
    parser.add_argument("--workloads", nargs="+", default=["steps", "agent"])
    parser.add_argument("--samples", type=int, default=16, help="a step, on each rank")
    args = parser.parse_args()
    ranks, device = int(os.environ.get("NPROC_PER_NODE", "1")), "cuda" if torch.cuda.is_available() else "cpu"
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch) / "model"
        write_model(folder, args.size, qwen_tokenizer([" " + " ".join(WORDS)] * 2), QWEN2_5_CHAT, device)
        gc.collect()
        torch.cuda.empty_cache()
        files = write_workloads(scratch, samples=max(3 * PADDED_BATCH, args.samples * ranks), scale=args.scale)
        results = {
            name: time_vlsft(folder, files[name], Path(scratch) / name, args.samples, ranks) for name in args.workloads
        }
        print(json.dumps(results), flush=True)  # in case the plain model fails
        kernel = "flash_attention_2" if device == "cuda" and find_spec("flash_attn") else "sdpa"
        model = AutoModelForImageTextToText.from_pretrained(folder, dtype=torch.bfloat16, attn_implementation=kernel)
        model.to(device).train()
        model.model.visual.requires_grad_(False)
        processor = AutoProcessor.from_pretrained(folder)
        has_liger = device == "cuda" and find_spec("liger_kernel") is not None
        for title, padded in (("padded and recomputed", True), ("one row at a time", False)):
            if has_liger and not padded:
                add_liger(model)
            for name, figures in results.items():
                rows = [json.loads(line) for line in files[name].read_text().splitlines()][: 3 * PADDED_BATCH]
                plain_rate = time_plain(model, processor, rows, padded)
                figures[f"against plain, {title}"] = figures["samples/s a device"] / plain_rate
    print(f"The plain model used {kernel}, and {'Liger for one row at a time' if has_liger else 'no Liger'}.")
    print(f"{args.size} on {ranks} x {torch.cuda.get_device_name() if device == 'cuda' else 'CPU'}")
    print(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
