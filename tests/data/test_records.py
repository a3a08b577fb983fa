import json

import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from vlsft.data import records
from vlsft.data.records import read_records
from vlsft.data.sample import Problem
from vlsft.errors import UserError

ROWS = [{"q": "naïve 中\u2028文", "a": 'say "hi",\nthen ]'}, {"q": "{", "a": "2"}, {"q": "x", "a": "3"}]
LINES = [json.dumps(row, ensure_ascii=False) for row in ROWS]


def read(tmp_path, text, name="rows.jsonl"):
    (tmp_path / name).write_bytes(text.encode())
    return [
        (one.record, one.cause) if isinstance(one, Problem) else (one[0].record, one[1])
        for one in read_records(tmp_path / name)
    ]


@pytest.mark.parametrize("name", ["rows.json", "rows.jsonl"])
@pytest.mark.parametrize(
    "text",
    [
        "\n".join(LINES),
        "\ufeff" + "\r\n".join(LINES) + "\r\n",
        "\n\n" + "\n  \n".join(LINES) + "\n\n",
        ",\n".join(LINES),
        json.dumps(ROWS),
        "\ufeff" + json.dumps(ROWS, indent=2).replace("\n", "\r\n"),
        "[" + ",\n".join(LINES) + ",\n]",
        "\n".join(json.dumps(row, indent=1) for row in ROWS),
    ],
)
def test_json_as_people_save_it_gives_the_same_numbered_records(tmp_path, text, name):
    assert read(tmp_path, text, name) == list(enumerate(ROWS, start=1))


@pytest.mark.parametrize("delimiter", [",", ";", "\t"])
def test_csv_with_any_common_delimiter(tmp_path, delimiter):
    text = '\ufeffq, a\r\n\r\n"one\r\ntwo","say ""hi"""\r\n,\r\nx,\r\nx,y,z\r\n'.replace(",", delimiter)
    assert read(tmp_path, text, "rows.csv") == [
        (1, {"q": "one\ntwo", "a": 'say "hi"'}),
        (2, {"q": "x", "a": None}),
        (3, "line 7 has 3 cells, and the header has 2"),
    ]


def test_parquet_and_its_progress(tmp_path):
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(ROWS * 20), path := tmp_path / "rows.parquet")
    shares = []
    assert [row for _, row in read_records(path, shares.append)] == ROWS * 20
    assert shares == sorted(shares) and 0.5 < shares[-1] <= 1
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(UserError, match="not a whole Parquet file"):
        list(read_records(path))


@pytest.mark.parametrize("place", range(3))
@pytest.mark.parametrize(
    "broken", ['{"q": "cut', "nonsense", '{"q": ' + "[" * 100_000, "null"], ids=lambda text: text[:9]
)
def test_a_broken_line_costs_only_its_own_record(tmp_path, place, broken):
    found = read(tmp_path, "\n".join([*LINES[:place], broken, *LINES[place:]]))
    assert [number for number, _ in found] == [1, 2, 3, 4]
    assert "JSON" in found.pop(place)[1]
    assert [row for _, row in found] == ROWS


def test_a_broken_item_of_an_array_costs_only_its_own_record(tmp_path):
    first, broken, last = read(tmp_path, json.dumps(ROWS, indent=2).replace('"2"', "'2'"), "rows.json")
    assert (first, last) == ((1, ROWS[0]), (3, ROWS[2]))
    assert broken[0] == 2 and "broken JSON at line 8" in broken[1]


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.data(), st.sampled_from([None, 2]))
def test_an_array_cut_anywhere_is_never_taken_for_whole(tmp_path_factory, data, indent):
    text = json.dumps(ROWS, indent=indent)
    *whole, last = read(tmp_path_factory.mktemp("cut"), text[: data.draw(st.integers(1, len(text) - 1))], "rows.json")
    assert [row for _, row in whole] == ROWS[: len(whole)]
    assert "broken JSON" in last[1]


def test_text_that_is_not_utf8_and_lines_past_the_limit_are_refused(tmp_path, monkeypatch):
    (tmp_path / "wide.jsonl").write_text(LINES[0], encoding="utf-16")
    with pytest.raises(UserError, match=r"wide\.jsonl is not UTF-8"):
        list(read_records(tmp_path / "wide.jsonl"))
    monkeypatch.setattr(records, "MAX_RECORD_CHARACTERS", 100)
    with pytest.raises(UserError, match="limit for one record"):
        read(tmp_path, "\n".join([*LINES, json.dumps({"q": "x" * 200})]))


@pytest.mark.parametrize(
    ("text", "row"),
    [
        ('a, b, c\n1, "x, y", \n', {"a": "1", "b": "x, y", "c": None}),
        ("a,b,c\n1, x, \n", {"a": "1", "b": " x", "c": " "}),
    ],
)
def test_spaces_after_commas_are_padding_only_where_the_header_has_them(tmp_path, text, row):
    (tmp_path / "rows.csv").write_text(text)
    assert [record for _, record in read_records(tmp_path / "rows.csv")] == [row]
