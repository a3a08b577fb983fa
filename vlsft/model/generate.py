"""Greedy decoding of one batch. Prompts are read as packs, so what they share is computed and cached once."""

import functools
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from torch import Tensor

from vlsft.batching.pack import Indices, Pack, build_pack, next_token_pack
from vlsft.batching.plan import Costs, plan_rounds
from vlsft.encoding.row import Row
from vlsft.model.loss import Tally, tally_rows
from vlsft.model.packed import Output, Remember

Run = Callable[[Pack, Remember | None], Output]


@dataclass(frozen=True)
class Question:
    prompt: Row
    answered: Row | None = None  # the prompt with its true answer, whose loss then costs almost nothing more


@dataclass
class Answer:
    index: int  # of the question
    ids: list[int] = field(default_factory=list)
    stopped: bool = False  # it ended on a stop token, and not at the limit
    tally: Tally = field(default_factory=Tally)  # of `answered`


@dataclass
class _Running:
    answer: Answer
    keys: Indices  # its places in the cache
    position: int  # of its next token


class _Cache:
    def __init__(self, capacity: int):
        self.used = 0
        self._capacity = capacity
        self._layers: dict[int, list[Tensor]] = {}

    def add(self, whole: bool, layer: int, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        if layer not in self._layers:
            self._layers[layer] = [new.new_empty(self._capacity, *new.shape[1:]) for new in (key, value)]
        keys, values = self._layers[layer]
        keys[self.used : self.used + len(key)] = key
        values[self.used : self.used + len(key)] = value
        return (keys, values) if whole else (key, value)


class Batch:
    def __init__(
        self, questions: Sequence[tuple[int, Question]], max_new_tokens: int, max_pack_tokens: int, costs: Costs
    ):
        self._max_new_tokens = max_new_tokens
        self._prompts = len(questions)
        answers = [Answer(index) for index, _ in questions]
        rows = [question.prompt for _, question in questions]
        self._answers = list(answers)  # of each row
        for answer, (_, question) in zip(answers, questions, strict=True):
            if question.answered is not None:
                rows.append(question.answered)
                self._answers.append(answer)
        trees = [round.trees[0] for round in plan_rounds(rows, 1, max_pack_tokens, costs)]
        self.packs = [build_pack(tree, self._prompt_places(tree.order)) for tree in trees]
        self._cache = _Cache(sum(len(pack.ids) for pack in self.packs) + len(questions) * max_new_tokens)
        self._running: list[_Running] = []

    def _prompt_places(self, order: list[int]) -> list[int]:
        return [place for place, index in enumerate(order) if index < self._prompts]

    def read(self, pack: Pack, run: Run) -> None:
        scores, logits = run(pack, functools.partial(self._cache.add, False))
        assert logits is not None
        for index, tally in zip(pack.tree.order, tally_rows(pack, scores), strict=True):
            self._answers[index].tally += tally
        for place, token in zip(self._prompt_places(pack.tree.order), logits.argmax(dim=-1).tolist(), strict=True):
            answer = self._answers[pack.tree.order[place]]
            answer.ids.append(token)
            position = int(pack.tree.rows[place].positions.max()) + 1
            self._running.append(_Running(answer, pack.places[place] + self._cache.used, position))
        self._cache.used += len(pack.ids)
        pack.pixels.clear()

    def decode(self, run: Run, stop_ids: Collection[int]) -> Iterator[Answer]:
        """After every pack is read. A finished row leaves the batch at once."""
        while True:
            running: list[_Running] = []
            for row in self._running:
                row.answer.stopped = row.answer.ids[-1] in stop_ids
                if row.answer.stopped or len(row.answer.ids) >= self._max_new_tokens:
                    yield row.answer
                else:
                    row.keys = np.append(row.keys, self._cache.used + len(running))
                    running.append(row)
            self._running = running
            if not running:
                self._cache = _Cache(0)  # before the next batch makes its own
                return
            ids, positions = np.array([(row.answer.ids[-1], row.position) for row in running]).T.copy()
            pack = next_token_pack(ids, positions, [row.keys for row in running])
            logits = run(pack, functools.partial(self._cache.add, True)).logits
            assert logits is not None
            self._cache.used += len(running)
            for row, token in zip(running, logits.argmax(dim=-1).tolist(), strict=True):
                row.answer.ids.append(token)
                row.position += 1
