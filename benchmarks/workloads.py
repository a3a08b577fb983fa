"""Four timing workloads as chat JSONL, at a seventh of their real token counts when `scale` is 1.

steps      a shared system prompt, one large screenshot, a short answer
agent      the same prompt and one capped screenshot
history    as agent, with the last four screenshots of an episode of eight
grounding  eight instructions on each large screenshot
"""

import itertools
import json
import random
from pathlib import Path

from PIL import Image, ImageDraw

GROUP_SIZES = {"steps": 1, "agent": 1, "history": 8, "grounding": 8}
WORDS = (
    *("open", "search", "settings", "account", "music", "photo", "order", "price", "share", "save", "home", "back"),
    *("next", "menu", "list", "news", "map", "ticket", "hotel", "flight", "table", "message", "contact", "weather"),
    *("note", "video"),
)
LARGE = [(408, 908), (408, 908), (420, 888), (412, 912)]
CAPPED = [(252, 560), (252, 532)]


def write_workloads(folder, seed=0, samples=32, scale=1.0):
    """`scale` multiplies the pictures' areas and the system prompt's length. Returns each workload's file."""
    folder, chance, numbers = Path(folder).resolve(), random.Random(seed), itertools.count()
    (folder / "img").mkdir(parents=True, exist_ok=True)

    def words(count):
        return " ".join(chance.choices(WORDS, k=count))

    def screen(size):
        width, height = (round(side * scale**0.5) for side in size)
        image = Image.new("RGB", (width, height), "white")
        draw = ImageDraw.Draw(image)
        for top in range(0, height, 40):
            draw.rectangle([8, top, chance.randrange(60, width), top + 30], fill=tuple(chance.choices(range(256), k=3)))
            draw.text((14, top + 8), words(4), fill="black")
        path = folder / "img" / f"{next(numbers)}.png"
        image.save(path)
        return str(path)

    def tap():
        return f"tap({chance.randrange(99)},{chance.randrange(99)})"

    def row(question, answer, images, system=None):
        turns = {"system": system, "user": question, "assistant": answer}
        return {"messages": [{"role": role, "content": text} for role, text in turns.items() if text], "images": images}

    def goal():
        return words(chance.randrange(8, 30))

    tools = words(round(125 * scale))
    sets = {
        "steps": [row("<image>" + goal(), tap(), [screen(chance.choice(LARGE))], tools) for _ in range(samples)],
        "agent": [row(goal() + "<image>", tap(), [screen(chance.choice(CAPPED))], tools) for _ in range(samples)],
        "history": [],
        "grounding": [],
    }
    for _ in range(samples // 8):
        task, size = words(6), chance.choice(CAPPED)
        shots, taps = [screen(size) for _ in range(8)], [tap() for _ in range(8)]
        for step in range(8):
            past = "".join("<image>" * (earlier > step - 4) + taps[earlier] + "\n" for earlier in range(step))
            sets["history"].append(row(f"{task}\n{past}<image>", taps[step], shots[max(0, step - 3) : step + 1], tools))
        shot = screen(chance.choice(LARGE))
        sets["grounding"] += [row("<image>" + words(4), tap(), [shot]) for _ in range(8)]
    for name, rows in sets.items():
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return {name: folder / f"{name}.jsonl" for name in sets}
