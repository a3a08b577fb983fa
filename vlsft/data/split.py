"""The validation split, which keeps each group on one side."""

import hashlib
from collections import Counter
from collections.abc import Sequence

from vlsft.console import say
from vlsft.data.sample import Sample


def seeded_rank(seed: int, name: str) -> bytes:
    """A sort key that shuffles alike on every rank, machine and Python."""
    return hashlib.blake2b(f"{seed} {name}".encode(errors="surrogatepass"), digest_size=8).digest()


def split_samples(samples: Sequence[Sample], ratio: float, seed: int) -> tuple[list[Sample], list[Sample]]:
    """Hold out whole groups, about `ratio` of each dataset. Both sides keep their order.

    A dataset gives nothing where its share is under one sample, or where it is a single group.
    """
    sizes = Counter(sample.group for sample in samples)
    members: dict[str, Counter[str]] = {}
    for sample in samples:
        members.setdefault(sample.dataset, Counter())[sample.group] += 1
    held: set[str] = set()
    for dataset, groups in members.items():
        wanted = int(groups.total() * ratio + 1e-9)  # 100 * 0.29 is just under 29
        missing = wanted - sum(count for group, count in groups.items() if group in held)
        free = sorted((group for group in groups if group not in held), key=lambda group: seeded_rank(seed, group))
        if missing <= 0:
            continue
        if len(free) < 2:
            say(f"{dataset}: nothing is held out, since shared episodes or screenshots tie all its samples together.")
            continue
        chosen: list[str] = []
        for group in free:
            if sizes[group] <= missing and len(chosen) < len(free) - 1:
                chosen.append(group)
                missing -= groups[group]
        if missing == wanted:  # every group is larger than the share
            chosen.append(min(free, key=sizes.__getitem__))
        held.update(chosen)
    return [s for s in samples if s.group not in held], [s for s in samples if s.group in held]
