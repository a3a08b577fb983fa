"""Text to token ids and back, where text can never become a token that opens or closes a turn or an image."""

import re
from collections.abc import Iterable, Sequence
from functools import cached_property, lru_cache
from itertools import chain

import orjson
import tokenizers
from tokenizers import AddedToken, Tokenizer

from vlsft.data.cache import digest, recall, remember
from vlsft.encoding.files import read_json
from vlsft.encoding.spec import ModelSpec
from vlsft.errors import UserError

# These families' tokenizers never join across a lone line break, so the lines that rows repeat
# are tokenized once, wherever in a message they stand.
_LINE_END = re.compile(r"\n(?<=\S\n)(?=\S)")
_CACHED_LINES = 2048
_MIN_REMEMBERED_TEXTS = 500


def _lines(text: str) -> list[str]:
    *ended, last = _LINE_END.split(text)
    return [*(line + "\n" for line in ended), last]


class Vocabulary:
    def __init__(self, spec: ModelSpec):
        self._tokenizer = _open_tokenizer(spec)
        added = self._tokenizer.get_added_tokens_decoder()
        self.structure: dict[str, int] = {token.content: number for number, token in added.items() if token.special}
        if spec.image_token_id not in self.structure.values():
            raise UserError(f"the tokenizer in {spec.folder} lacks the config's image token, {spec.image_token_id}")
        self._structure_pattern = re.compile("(" + "|".join(map(re.escape, self.structure)) + ")")
        self._encode_line = lru_cache(_CACHED_LINES)(self._tokenize)

    def _tokenize(self, line: str) -> list[int]:
        return self._tokenizer.encode(line, add_special_tokens=False).ids

    def encode(self, text: str) -> list[int]:
        return list(chain.from_iterable(map(self._encode_line, _lines(text))))

    def count(self, texts: Iterable[str]) -> dict[str, int]:
        """`len(encode(text))` for many texts at once, on all cores. Large counts are kept for the next start."""
        distinct = list(dict.fromkeys(texts))
        if len(distinct) < _MIN_REMEMBERED_TEXTS:
            return dict(zip(distinct, self._count(distinct), strict=True))
        key = self._fingerprint + digest(orjson.dumps(distinct))
        counts = recall("token_counts", key, list[int])
        if counts is None:
            remember("token_counts", key, counts := self._count(distinct))
        return dict(zip(distinct, counts, strict=True))

    def _count(self, texts: list[str]) -> list[int]:
        lines = list(map(_lines, texts))
        distinct = list(set(chain.from_iterable(lines)))
        encoded = self._tokenizer.encode_batch_fast(distinct, add_special_tokens=False)
        counts = dict(zip(distinct, map(len, encoded), strict=True))
        return [sum(map(counts.__getitem__, own)) for own in lines]

    @cached_property
    def _fingerprint(self) -> str:
        return digest(self._tokenizer.to_str().encode()) + tokenizers.__version__

    def split_markup(self, markup: str) -> list[str | int]:
        """Text that comes from the model's own files, as the ids of its structure tokens and the text between."""
        return [self.structure.get(piece, piece) for piece in self._structure_pattern.split(markup) if piece]

    def encode_markup(self, markup: str) -> list[int]:
        pieces = self.split_markup(markup)
        return [number for piece in pieces for number in ([piece] if isinstance(piece, int) else self.encode(piece))]

    def decode(self, ids: Sequence[int]) -> str:
        return self._tokenizer.decode(list(ids), skip_special_tokens=False)


def _open_tokenizer(spec: ModelSpec) -> Tokenizer:
    """The model's tokenizer, with only its structure tokens marked special, and those not matched in text."""
    try:
        source = spec.build_tokenizer()
    except UserError:
        raise
    except Exception as error:  # the library raises nothing narrower
        raise UserError(f"the tokenizer in {spec.folder} cannot be read: {error}") from None
    declared = read_json(spec.folder / "tokenizer_config.json").get("added_tokens_decoder", {})
    added = {int(number): AddedToken(**fields) for number, fields in declared.items()}
    added |= source.get_added_tokens_decoder()

    tokenizer = Tokenizer(source.model)
    for stage in ("normalizer", "pre_tokenizer", "decoder"):
        if getattr(source, stage) is not None:
            setattr(tokenizer, stage, getattr(source, stage))
    for number, token in added.items():
        token.special = token.content in spec.structure_tokens or number in spec.stop_token_ids
    tokenizer.add_tokens([added[number] for number in sorted(added)])
    for number, token in added.items():
        if tokenizer.token_to_id(token.content) != number:
            raise UserError(f"the tokenizer files in {spec.folder} disagree on the id of {token.content}")
    tokenizer.encode_special_tokens = True
    return tokenizer
