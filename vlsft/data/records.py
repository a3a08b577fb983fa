"""JSON, JSONL, Parquet and CSV files as numbered records."""

import csv
import io
import itertools
import json
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, TextIO

import jsonlines

from vlsft.data.sample import Origin, Problem
from vlsft.errors import UserError

Record = tuple[Origin, dict[str, Any]]
Progress = Callable[[float], None]  # is told the share of the file that has been read

SUFFIXES = (".json", ".jsonl", ".ndjson", ".parquet", ".csv", ".tsv")
MAX_RECORD_CHARACTERS = 256 * 2**20
MAX_DOCUMENT_BYTES = 4 * 2**30  # one JSON document is held whole; lines are not
MAX_BROKEN_ITEMS = 200  # in one document, where placing each error means counting lines from the start
_PARQUET_BATCH = 16  # rows may embed their screenshots
_BETWEEN_VALUES = re.compile(r"[\s,\ufeff]*")


class _Broken(str):
    """Why a record could not be read."""


def read_records(path: Path, progress: Progress = lambda share: None) -> Iterator[Record | Problem]:
    """Records are counted from 1, without blank lines. One that cannot be read is a Problem, and reading goes on."""
    file = str(path)
    try:
        for number, value in enumerate(_values(path, progress), start=1):
            if isinstance(value, dict):
                yield Origin(file, number), value
            elif isinstance(value, _Broken):
                yield Problem(file, number, str(value))
            elif isinstance(value, list) and value and all(map(_is_message, value)):
                yield Origin(file, number), {"messages": value}
            else:
                yield Problem(file, number, f"a record must be a JSON object, and this is {json.dumps(value)[:40]}")
    except UnicodeDecodeError as error:
        raise UserError(f"{file} is not UTF-8 text ({error.reason}). Save it as UTF-8.") from None
    except OSError as error:
        raise UserError(f"{file} cannot be read: {error.strerror or error}") from None


def _values(path: Path, progress: Progress) -> Iterator[Any]:
    suffix = path.suffix.lower()
    if suffix == ".parquet":
        yield from _parquet_rows(path, progress)
        return
    length = path.stat().st_size
    with path.open("rb") as raw, io.TextIOWrapper(raw, encoding="utf-8-sig") as stream:
        if (table := suffix in (".csv", ".tsv")) or _holds_lines(stream, suffix):
            for value in _csv_rows(stream, path) if table else _json_lines(stream, path):
                progress(raw.tell() / length)
                yield value
        elif length > MAX_DOCUMENT_BYTES:
            raise UserError(f"{path} is one JSON document of over {MAX_DOCUMENT_BYTES >> 30} GiB. Save it as JSONL.")
        else:
            yield from _join_bare_messages(_json_document(stream.read(), path, progress))


def _is_message(value: Any) -> bool:
    return isinstance(value, dict) and ({"role", "content"} <= value.keys() or {"from", "value"} <= value.keys())


def _join_bare_messages(values: Iterator[Any]) -> Iterator[Any]:
    """A file that is one list of messages is one conversation."""
    for first in values:
        if _is_message(first):
            messages = [first, *values]
            yield next((value for value in messages if isinstance(value, _Broken)), {"messages": messages})
        else:
            yield first
            yield from values


def _holds_lines(stream: TextIO, suffix: str) -> bool:
    """The content tells JSONL from JSON, since either is often saved under the other's name."""
    lines = (line.strip() for line in iter(lambda: stream.readline(MAX_RECORD_CHARACTERS), ""))
    head = list(itertools.islice(filter(None, lines), 2))
    stream.seek(0)
    if len(head) < 2:
        return False
    if head[0].startswith("["):
        return head[0].endswith("]") and head[1].startswith("[")
    return head[0].endswith("}") or (suffix != ".json" and head[0] != "{")


def _json_lines(stream: TextIO, path: Path) -> Iterator[Any]:
    # The standard parser takes the NaN that Python and pandas write.
    reader = jsonlines.Reader(_bounded_lines(stream, path), loads=json.loads)
    while True:
        try:
            yield reader.read(allow_none=True, skip_empty=True)
        except EOFError:
            return
        except RecursionError as error:
            yield _broken_json(error)
        except jsonlines.InvalidLineError as error:
            yield _broken_json(error.__cause__, error.lineno)


def _bounded_lines(stream: TextIO, path: Path) -> Iterable[str]:
    while line := stream.readline(MAX_RECORD_CHARACTERS):
        if len(line) == MAX_RECORD_CHARACTERS:
            raise UserError(f"{path} has a line of over {MAX_RECORD_CHARACTERS >> 20} MiB, the limit for one record.")
        yield line.rstrip(", \t\n")  # cutting up an array leaves commas


def _broken_json(error: BaseException | None, line: int | None = None) -> _Broken:
    if isinstance(error, json.JSONDecodeError):
        return _Broken(f"broken JSON at line {line or error.lineno}, column {error.colno}: {error.msg}")
    return _Broken("its JSON is nested too deeply" if isinstance(error, RecursionError) else f"broken JSON: {error}")


def _json_document(text: str, path: Path, progress: Progress) -> Iterator[Any]:
    """The items of an array, or values one after another. They are parsed singly, so a broken one is just that."""
    decoder = json.JSONDecoder()
    position, in_array, broken = 0, False, 0
    while (position := _skip_separators(text, position)) < len(text):
        if text[position] == ("]" if in_array else "["):
            position, in_array = position + 1, not in_array
            continue
        try:
            value, position = decoder.raw_decode(text, position)
        except (ValueError, RecursionError) as error:
            cause, following, broken = _broken_json(error), _next_sibling(text, position), broken + 1
            if broken > MAX_BROKEN_ITEMS:
                raise UserError(f"{path} has over {MAX_BROKEN_ITEMS} broken records. The last: {cause}") from None
            if following is None:
                yield _Broken(f"{cause}; nothing after it could be read")
                return
            yield cause
            position = following
        else:
            progress(position / len(text))
            yield value
    if in_array:
        yield _Broken("broken JSON: the file ends before its closing ], so it may be cut short")


def _skip_separators(text: str, position: int) -> int:
    match = _BETWEEN_VALUES.match(text, position)
    return match.end() if match else position


def _next_sibling(text: str, position: int) -> int | None:
    """Where the next object at the same indentation starts."""
    indentation = text[text.rfind("\n", 0, position) + 1 : position]
    found = -1 if indentation.strip() else text.find(f"\n{indentation}{{", position)
    return None if found < 0 else found


def _parquet_rows(path: Path, progress: Progress) -> Iterator[dict[str, Any]]:
    import pyarrow
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(path) as table:
            rows = table.metadata.num_rows
            for number, batch in enumerate(table.iter_batches(batch_size=_PARQUET_BATCH)):
                progress(min(1, number * _PARQUET_BATCH / rows))
                yield from batch.to_pylist()
    except pyarrow.ArrowException as error:
        raise UserError(f"{path} is not a whole Parquet file: {error}") from None


def _csv_rows(stream: TextIO, path: Path) -> Iterator[Any]:
    csv.field_size_limit(MAX_RECORD_CHARACTERS)
    first_line = next((line for line in iter(stream.readline, "") if line.strip()), "")
    stream.seek(0)
    delimiter = max(",;\t", key=first_line.count)
    # Only a header can show that spaces are padding: in a cell, one may be typed text.
    reader = csv.reader(stream, delimiter=delimiter, skipinitialspace=f"{delimiter} " in first_line, strict=True)
    rows = (row for row in reader if any(cell.strip() for cell in row))
    try:
        header = [name.strip() for name in next(rows, [])]
        if repeated := [name for name in header if name and header.count(name) > 1]:
            raise UserError(f"{path} has two columns named {repeated[0]!r}.")
        for row in rows:
            if any(row[len(header) :]):
                yield _Broken(f"line {reader.line_num} has {len(row)} cells, and the header has {len(header)}")
            else:
                yield {name: cell or None for name, cell in itertools.zip_longest(header, row) if name}
    except csv.Error as error:
        raise UserError(f"{path} is broken CSV at line {reader.line_num}: {error}") from None
