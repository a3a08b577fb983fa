"""Seeded random conversations, and what the plain Hugging Face model makes of them one row at a time."""

import random

import torch
import torch.nn.functional as F
from PIL import Image
from transformers import AutoModelForImageTextToText, AutoProcessor

from vlsft.data.images import probe
from vlsft.data.sample import Message, Origin, Sample
from vlsft.gui.geometry import Size

DEVICES = ["cpu", *(["cuda"] if torch.cuda.is_available() else [])]
WORDS = ["open", "the", "settings", "tap", "icon", "then", "scroll", "down", "42"]


def sample_of(messages, name="0"):
    return Sample(name, "drawn", name, Origin("drawn", 1), tuple(messages))


def noise(path, size, chance):
    Image.frombytes("RGB", size, chance.randbytes(size[0] * size[1] * 3)).save(path)
    return probe(str(path))


def random_tree(seed, folder, encoder):
    """Rows with every kind of sharing. Pictures have their final size, so that no resize blurs the comparison."""
    chance = random.Random(seed)
    sizes = [encoder.resize(Size(chance.randint(56, 170), chance.randint(56, 170))) for _ in range(2)]
    shots = [noise(folder / f"{seed}-{index}.png", sizes[index // 2], chance) for index in range(3)]

    def text(most=6):
        return " ".join(chance.choices(WORDS, k=chance.randint(1, most)))

    def turn(*pictures):
        parts = [*pictures, text()]
        chance.shuffle(parts)
        return [Message("user", tuple(parts)), Message("assistant", (text(),), labelled=True)]

    system = [Message("system", (text(120),))]
    first = system + turn(shots[0])
    question = text()
    conversations = [
        first,
        first,  # identical
        first + turn(shots[2]),  # one row is a prefix of another, with labels inside what they share
        first + turn(),
        *(
            [*system, Message("user", (shot, question)), Message("assistant", (text(),), labelled=True)]
            for shot in (shots[0], shots[0], shots[1])  # the last is another picture of the same size
        ),
        turn(shots[2], shots[0], shots[2]),  # nothing shared but pictures
        system + turn(),
        turn(),
    ]
    chance.shuffle(conversations)
    return [sample_of(messages, str(index)) for index, messages in enumerate(conversations)]


class Oracle:
    def __init__(self, folder, device="cpu", dtype=torch.float32):
        self.model = AutoModelForImageTextToText.from_pretrained(folder, dtype=dtype).to(device)
        self.processor = AutoProcessor.from_pretrained(folder)

    def inputs(self, messages, **settings):
        turns = [
            {
                "role": message.role,
                "content": [
                    {"type": "text", "text": part} if isinstance(part, str) else {"type": "image"}
                    for part in message.parts
                ],
            }
            for message in messages
        ]
        images = [Image.open(part.path) for message in messages for part in message.parts if not isinstance(part, str)]
        text = self.processor.apply_chat_template(turns, tokenize=False, **settings)
        return self.processor(text=[text], images=images or None, return_tensors="pt").to(self.model.device)

    def labelled_logits(self, samples, encoder):
        logits, targets = [], []
        for sample in samples:
            inputs, row = self.inputs(sample.messages), encoder.encode(sample)
            ids = inputs["input_ids"][0]
            assert ids[: len(row)].tolist() == row.ids.tolist()
            places = torch.from_numpy(row.labelled).nonzero()[:, 0]
            logits.append(self.model(**inputs).logits[0, places - 1].float())
            targets.append(ids[places])
        return torch.cat(logits), torch.cat(targets)

    def measure(self, samples, encoder):
        """The mean loss, ready for `backward`, and the token accuracy."""
        logits, targets = self.labelled_logits(samples, encoder)
        return F.cross_entropy(logits, targets), (logits.argmax(-1) == targets).double().mean().item()


def relative_error(ours, theirs):
    return ((ours.double() - theirs.double()).norm() / theirs.double().norm()).item()
