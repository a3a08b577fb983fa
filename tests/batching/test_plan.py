import random

import numpy as np
import pytest

from vlsft.batching.loader import PACKS_AHEAD, Loader
from vlsft.batching.pack import build_pack, filler_pack
from vlsft.batching.plan import load_of, plan_rounds
from vlsft.batching.tree import grow_tree
from vlsft.data.sample import Screenshot
from vlsft.encoding.row import Picture, Row
from vlsft.gui.geometry import Size

IMAGE = 9


class Costs:
    def of_tokens(self, shared, length):
        return (length - shared) * (1 + (length + shared) / 2e5)

    def of_picture(self, picture):
        return picture.tokens / 2


def picture(name, tokens):
    return Picture(Screenshot(str(name), Size(1, 1)), Size(1, 1), tokens)


def row_of(*parts):
    ids = np.array(
        [token for part in parts for token in ([IMAGE] * part.tokens if isinstance(part, Picture) else part)]
    )
    labelled = np.arange(len(ids)) >= len(ids) - 2
    pictures = tuple(part for part in parts if isinstance(part, Picture))
    return Row(ids, labelled, np.arange(len(ids))[None], ids == IMAGE, pictures)


def random_rows(chance):
    pictures = [picture(index, chance.choice([4, 4, 30])) for index in range(4)]
    pieces = [*pictures, *([chance.randrange(3) for _ in range(chance.randint(1, 20))] for _ in range(3))]
    return [row_of([0], *chance.choices(pieces, k=chance.randint(1, 3)), [1]) for _ in range(chance.randint(1, 30))]


def spelled(row):
    names = iter([picture.screenshot.path for picture in row.pictures for _ in range(picture.tokens)])
    return tuple(next(names) if token == IMAGE else token for token in row.ids.tolist())


@pytest.mark.parametrize("seed", range(40))
def test_a_pack_holds_each_distinct_prefix_once(seed):
    rows = random_rows(random.Random(seed))
    pack = build_pack(grow_tree(rows))
    assert len(pack.ids) == len({spelled(row)[:end] for row in rows for end in range(1, len(row) + 1)})
    for row, places in zip(pack.tree.rows, pack.places, strict=True):
        assert pack.ids[places].tolist() == row.ids.tolist()


@pytest.mark.parametrize("seed", range(60))
def test_every_row_is_planned_once_within_the_limit(seed):
    chance = random.Random(seed)
    rows, ranks, limit = random_rows(chance), chance.randint(1, 5), chance.choice([1, 40, 100, 10**4])
    rounds = plan_rounds(rows, ranks, limit, Costs())
    trees = [tree for round in rounds for tree in round.trees]
    assert {len(round.trees) for round in rounds} == {ranks}
    assert sorted(index for tree in trees for index in tree.order) == list(range(len(rows)))
    for tree in trees:
        assert load_of(tree) <= limit or len(tree.rows) == 1
        assert tree.rows or ranks > 1
        assert tree.computed_tokens == grow_tree(tree.rows).computed_tokens


def mixed_rows(chance, samples, prompts):
    sizes, starts = [230, 1272, 2691, 3354, 5661], [[1] * 800, [3] * 400, [4] * 1200][:prompts]
    return [
        row_of(starts[at % prompts], picture(at, chance.choice(sizes)), [2] * chance.randint(20, 90))
        for at in range(samples)
    ]


@pytest.mark.parametrize(
    ("ranks", "samples", "prompts"), [(2, 16, 1), (4, 64, 1), (8, 128, 1), (4, 64, 3), (8, 128, 3)]
)
@pytest.mark.parametrize("seed", range(5))
def test_ranks_get_equal_work_on_mixed_image_sizes(ranks, samples, prompts, seed):
    costs = Costs()
    rounds = plan_rounds(mixed_rows(random.Random(seed), samples, prompts), ranks, 16384, costs)
    work = [
        sum(
            sum(map(costs.of_tokens, tree.shared, map(len, tree.rows))) + sum(map(costs.of_picture, tree.pictures))
            for tree in trees
        )
        for trees in zip(*(round.trees for round in rounds), strict=True)
    ]
    assert max(work) / min(work) < 1.03


@pytest.mark.parametrize("ranks", [1, 4])
def test_rows_with_one_prompt_are_packed_together(ranks):
    rounds = plan_rounds(mixed_rows(random.Random(0), 128, 3), ranks, 16384, Costs())
    prompts = [len({row.ids[0] for row in tree.rows}) for round in rounds for tree in round.trees]
    assert np.mean(prompts) < 1.5  # packs that are filled at random have 2.6


def test_instructions_on_one_screenshot_stay_in_one_pack():
    rows = [row_of(picture(shot, 500), [goal, 1, 2]) for goal in range(8) for shot in range(6)]
    trees = [tree for round in plan_rounds(rows, 2, 1800, Costs()) for tree in round.trees]
    assert sum(len(tree.pictures) for tree in trees) == 6


def test_the_loader_reads_only_a_few_packs_ahead_and_passes_errors_on():
    made = []

    def packs():
        for number in range(20):
            made.append(number)
            yield filler_pack(), number
        raise ValueError("no more")

    with Loader(packs(), lambda _: None, 1) as loader, pytest.raises(ValueError, match="no more"):
        for _, number in loader:
            assert len(made) <= number + 1 + PACKS_AHEAD
