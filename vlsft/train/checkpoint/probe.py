"""A few logits of the live model on one fixed screen, which the reloaded checkpoint must give again."""

import json
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor
from transformers import AutoProcessor

from vlsft.encoding.files import read_json

PROBE_FILE = "probe.json"
_POSITIONS = 4
_TOKENS = 128


def probe_inputs(folder: Path) -> dict[str, Tensor]:
    """Made by the folder's own processor, as a user of plain transformers would make them."""
    screen = Image.frombytes("RGB", (96, 64), bytes(index * 7 % 251 for index in range(96 * 64 * 3)))
    turn = {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": "Open the settings."}]}
    processor = AutoProcessor.from_pretrained(folder)
    text = processor.apply_chat_template([turn], add_generation_prompt=True)
    return dict(processor(text=[text], images=[screen], return_tensors="pt"))


def probe_logits(model: Any, inputs: dict[str, Tensor], device: torch.device) -> Tensor:
    """Of the last positions, at evenly spaced token ids. Under ZeRO-3 the layers are gathered as they are used."""
    on_device = {name: tensor.to(device) for name, tensor in inputs.items()}
    with torch.no_grad():
        logits = model(**on_device, logits_to_keep=_POSITIONS, use_cache=False).logits[0]
    return logits[:, torch.arange(_TOKENS) * (logits.shape[1] - 1) // (_TOKENS - 1)].float().cpu()


def write_probe(folder: Path, logits: Tensor) -> None:
    (folder / PROBE_FILE).write_text(json.dumps({"logits": logits.tolist()}))


def read_probe(folder: Path) -> Tensor:
    return torch.tensor(read_json(folder / PROBE_FILE)["logits"])
