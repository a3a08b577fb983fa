"""Small chat datasets on disk, and loading them."""

import json
import zlib
from pathlib import Path

from PIL import Image

from vlsft.data.convention import Convention
from vlsft.data.load import load_samples
from vlsft.data.sample import Screenshot
from vlsft.gui.resize import AreaLimits
from vlsft.options.data import DataOptions

RESIZE = AreaLimits(28, 3136, 1003520)
PHONE = (1080, 2400)  # which RESIZE makes 672x1484


def picture(path, size=(56, 84), colour=None):
    """Its content follows its name, unless a colour is given."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", size, colour or tuple(zlib.crc32(path.name.encode()).to_bytes(4)[:3])).save(path)
    return path


def chat(question="<image>Go", answer="Done", images=("a.png",), **columns):
    messages = [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]
    return {"messages": messages, "images": list(images), **columns}


def write_rows(path, rows):
    """A string is written as it is."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join((row if isinstance(row, str) else json.dumps(row)) + "\n" for row in rows))
    return path


def load(*specs, frame="resized", system=None, resize=RESIZE, needs=None, **flags):
    convention = Convention(frame=frame, system=system)
    return load_samples([str(spec) for spec in specs], DataOptions(**flags), convention, resize, **(needs or {}))


def transcript(sample):
    """(role, text, labelled) of each message, with a screenshot as its file's name in brackets."""
    return [
        (
            message.role,
            "".join(f"[{Path(part.path).name}]" if isinstance(part, Screenshot) else part for part in message.parts),
            message.labelled,
        )
        for message in sample.messages
    ]
