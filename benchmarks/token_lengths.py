"""Time the token count of a whole dataset, and the encoding of one row.

python benchmarks/token_lengths.py MODEL [--rows 40000 400000]
"""

import argparse
import os
import random
import tempfile
import time

from vlsft.data.sample import Message, Origin, Sample, Screenshot
from vlsft.encoding.encoder import Encoder
from vlsft.encoding.spec import read_spec
from vlsft.gui.geometry import Size

WORDS = ["open", "the", "settings", "and", "turn", "on", "dark", "mode", "find", "a", "hotel", "near", "station"]
RULES = "".join(f"Rule {number}: {' '.join(WORDS)}, then say what you did.\n" for number in range(36))
SCREENS = [Size(1080, 2400), Size(1440, 3120), Size(1920, 1080)]


def draw_samples(count: int, rules_in: str) -> list[Sample]:
    """Steps with about 800 tokens of rules in common, and a goal, a history and an answer of their own."""
    chance = random.Random(0)
    system = Message("system", (RULES if rules_in == "system" else "You operate a phone.",))
    samples = []
    for number in range(count):
        goal = " ".join(chance.choices(WORDS, k=16))
        history = "".join(
            f"Step {step}: click({chance.randrange(999)}, {chance.randrange(999)})\n" for step in range(3)
        )
        screenshot = Screenshot(f"{number}.png", chance.choice(SCREENS))
        question = Message("user", (f"{RULES * (rules_in == 'user')}Task: {goal}\n{history}", screenshot))
        answer = f'{{"action": "click", "coordinate": [{chance.randrange(999)}, {chance.randrange(999)}]}}'
        messages = (system, question, Message("assistant", (answer,), True))
        samples.append(Sample(str(number), "drawn", str(number), Origin("drawn", number), messages))
    return samples


def time_count(encoder: Encoder, samples: list[Sample]) -> str:
    wall, cpu = time.perf_counter(), time.process_time()
    encoder.lengths(samples)
    return f"{time.perf_counter() - wall:.1f} ({time.process_time() - cpu:.1f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--rows", type=int, nargs="+", default=[40_000])
    arguments = parser.parse_args()
    encoder = Encoder(read_spec(arguments.model))
    print("| rows | shared text in | first count: wall s (CPU s) | second count | encode: ms a row |")
    print("|---|---|---|---|---|")
    for rows in arguments.rows:
        for rules_in in ("system", "user"):
            samples = draw_samples(rows, rules_in)
            with tempfile.TemporaryDirectory() as cache:
                os.environ["VLSFT_CACHE"] = cache
                first, second = time_count(encoder, samples), time_count(encoder, samples)
            some, start = samples[:1000], time.process_time()
            for sample in some:
                encoder.encode(sample)
            each = (time.process_time() - start) / len(some) * 1000
            print(f"| {rows:,} | {rules_in} | {first} | {second} | {each:.2f} |")


if __name__ == "__main__":
    main()
