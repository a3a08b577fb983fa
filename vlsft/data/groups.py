"""Which samples belong together: those of one episode, and those that show one screenshot."""

from collections.abc import Sequence
from dataclasses import replace

from vlsft.data.image_store import spool_folder
from vlsft.data.sample import Sample

UNNAMED = "#"  # starts the name of a group that is no episode


def group_samples(samples: Sequence[Sample], by_content: Sequence[bool]) -> list[Sample]:
    """Samples that share a group or a screenshot get one group, named after the first of them.

    `by_content` also joins a sample to those with a copy of its screenshot under another name. That is not for
    episodes, which nearly all start on the same home screen.
    """
    screenshots = [sample.screenshots for sample in samples]
    # One picture throughout, such as a blank, tells no rows apart.
    varied = len({shot.fingerprint for shots in screenshots for shot in shots}) > 1
    spooled = str(spool_folder())
    leader = list(range(len(samples)))
    first_with: dict[str, dict[str, int]] = {"group": {}, "path": {}, "content": {}}

    def root(index: int) -> int:
        while leader[index] != index:
            leader[index] = leader[leader[index]]
            index = leader[index]
        return index

    def link(index: int, kind: str, key: str) -> None:
        if key and (other := first_with[kind].setdefault(key, index)) != index:
            first, second = sorted((root(other), root(index)))
            leader[second] = first

    for index, sample in enumerate(samples):
        link(index, "group", sample.group)
        for shot in screenshots[index]:
            if by_content[index] or not shot.path.startswith(spooled):  # an embedded picture is named by its content
                link(index, "path", shot.path)
            if varied and by_content[index]:
                link(index, "content", shot.fingerprint)

    grouped = []
    for index, sample in enumerate(samples):
        first = root(index)
        group = samples[first].group or f"{UNNAMED}{first + 1}"
        grouped.append(sample if group == sample.group else replace(sample, group=group))
    return grouped
