"""Samples to rows: the ids that the model's own processor gives, with labels and positions."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vlsft.data.sample import Message, Sample, Screenshot, whole_text
from vlsft.encoding.chat import ChatTemplate, Conversation, Run, Token
from vlsft.encoding.row import Picture, Row
from vlsft.encoding.spec import ModelSpec
from vlsft.encoding.vocabulary import Vocabulary
from vlsft.gui.geometry import Size

_SAMPLES_AT_ONCE = 2048
_CACHED_SIZES = 4096


class Length(NamedTuple):
    tokens: int
    image_tokens: int


class _Expansion(NamedTuple):
    """What stands for any screenshot of one size: each of `ids`, as often as `repeats` says."""

    size: Size
    ids: list[int]
    repeats: list[int]
    length: Length


class Encoder:
    """Safe to share between threads. Messages that the model cannot take raise ValueError, with the cause."""

    def __init__(self, spec: ModelSpec, min_pixels: int | None = None, max_pixels: int | None = None):
        self.spec = spec
        self.limits = spec.limits(min_pixels, max_pixels)
        self.resize = spec.resize_rule(self.limits)
        self.vocabulary = Vocabulary(spec)
        self._template = ChatTemplate(spec, self.vocabulary)
        self._expansion = lru_cache(_CACHED_SIZES)(self._expand)
        # A generation config may omit the token that training teaches the model to end on.
        spec.stop_token_ids = tuple(dict.fromkeys((*spec.stop_token_ids, self._template.end_of_turn)))

    def __reduce__(self) -> tuple[type["Encoder"], tuple[ModelSpec, int, int]]:
        return Encoder, (self.spec, *self.limits)

    def encode(self, sample: Sample) -> Row:
        return self._row(self._template.arrange(sample.messages))

    def encode_prompt(self, messages: Sequence[Message]) -> Row:
        """The messages, unlabelled, and then the opening of the model's turn."""
        return self._row(self._template.arrange(messages, for_generation=True))

    def decode(self, ids: Sequence[int] | NDArray[np.int64]) -> str:
        """The text of a generated answer, without its stop token. Tokens such as <|box_start|> are kept."""
        kept = [int(number) for number in ids]
        while kept and kept[-1] in self.spec.stop_token_ids:
            kept.pop()
        return self.vocabulary.decode(kept).removeprefix(self._template.answer_lead)

    def lengths(self, samples: Sequence[Sample]) -> NDArray[np.int64]:
        """`len(encode(sample))` of each sample, far faster."""
        lengths = np.empty(len(samples), dtype=np.int64)
        for index, length in enumerate(self.measure(samples)):
            if isinstance(length, ValueError):
                raise length
            lengths[index] = length.tokens
        return lengths

    def measure(self, samples: Sequence[Sample]) -> Iterator[Length | ValueError]:
        """For each sample its length, or why it cannot be encoded."""
        for start in range(0, len(samples), _SAMPLES_AT_ONCE):
            outlines: list[tuple[Length, list[str]] | ValueError] = []
            for sample in samples[start : start + _SAMPLES_AT_ONCE]:
                try:
                    outlines.append(self._outline(sample))
                except ValueError as error:
                    outlines.append(error.with_traceback(None))
            counts = self.vocabulary.count(text for item in outlines if isinstance(item, tuple) for text in item[1])
            for item in outlines:
                if isinstance(item, ValueError):
                    yield item
                else:
                    (tokens, image_tokens), texts = item
                    yield Length(tokens + sum(map(counts.__getitem__, texts)), image_tokens)

    def _outline(self, sample: Sample) -> tuple[Length, list[str]]:
        """The length of all but a sample's text, and that text."""
        conversation = self._template.arrange(sample.messages)
        texts = [whole_text(conversation.text_of(item)) for item in conversation.layout if isinstance(item, Run)]
        tokens = len(conversation.layout) - len(texts) - len(conversation.screenshots)
        image_tokens = 0
        for screenshot in conversation.screenshots:
            length = self._expansion_of(screenshot).length
            tokens += length.tokens
            image_tokens += length.image_tokens
        return Length(tokens, image_tokens), texts

    def _row(self, conversation: Conversation) -> Row:
        chunks: list[NDArray[np.int64] | list[int]] = []
        spans: list[slice] = []
        pictures: list[Picture] = []
        done = 0
        for item in conversation.layout:
            chunk: NDArray[np.int64] | list[int]
            if isinstance(item, Token):
                chunk = [item.id]
                if item.labelled:
                    spans.append(slice(done, done + 1))
            elif isinstance(item, Run):
                chunk = self.vocabulary.encode(whole_text(conversation.text_of(item)))
                if item.head is not None:
                    # A token that joins the end of the head to the start of the answer belongs to the answer.
                    start = _shared_start(self.vocabulary.encode(item.head), chunk)
                    spans.append(slice(done + start, done + len(chunk)))
            else:
                screenshot = conversation.screenshots[len(pictures)]
                expansion = self._expansion_of(screenshot)
                pictures.append(Picture(screenshot, expansion.size, expansion.length.image_tokens))
                chunk = np.repeat(expansion.ids, expansion.repeats)
            chunks.append(chunk)
            done += len(chunk)
        ids = np.concatenate([np.asarray(chunk, dtype=np.int64) for chunk in chunks])
        labelled = np.zeros(len(ids), dtype=np.bool_)
        for span in spans:
            labelled[span] = True
        labelled[0] = False  # nothing comes before it
        is_image = ids == self.spec.image_token_id
        positions = self.spec.positions(is_image, [picture.size for picture in pictures])
        return Row(ids, labelled, positions, is_image, tuple(pictures))

    def _expansion_of(self, screenshot: Screenshot) -> _Expansion:
        try:
            return self._expansion(screenshot.size)
        except ValueError as error:
            raise ValueError(f"the model cannot take the image {screenshot.path}: {error}") from None

    def _expand(self, source: Size) -> _Expansion:
        size = self.resize(source)
        ids: list[int] = []
        repeats: list[int] = []
        image_tokens = 0
        for piece in self.spec.image_layout(size):
            if isinstance(piece, int):
                ids.append(self.spec.image_token_id)
                repeats.append(piece)
                image_tokens += piece
            else:
                markup = self.vocabulary.encode_markup(piece)
                ids += markup
                repeats += [1] * len(markup)
        return _Expansion(size, ids, repeats, Length(sum(repeats), image_tokens))


def _shared_start(head: list[int], whole: list[int]) -> int:
    return next((index for index, (a, b) in enumerate(zip(head, whole, strict=False)) if a != b), len(head))
