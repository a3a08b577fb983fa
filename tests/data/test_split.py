import base64
import shutil

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.rows import chat, load, picture, write_rows
from vlsft.data.sample import Origin, Sample
from vlsft.data.split import split_samples


def samples_of(groups, dataset="set"):
    return [
        Sample(f"{dataset}{at}", dataset, f"{dataset}{group}", Origin("x", at), ()) for at, group in enumerate(groups)
    ]


def partition(samples):
    groups = {}
    for sample in samples:
        groups.setdefault(sample.group, []).append(sample.id)
    return sorted(groups.values())


def test_rows_that_share_a_screenshot_its_copy_or_an_episode_are_one_group(tmp_path):
    for name in "abcdefg":
        picture(tmp_path / f"{name}.png")
    shutil.copy(tmp_path / "f.png", tmp_path / "F.png")
    shown = [
        ("a", None),
        ("c", None),
        ("ab", None),
        ("bc", None),
        ("d", 1),
        ("e", 1),
        ("f", None),
        ("F", None),
        ("", None),
        ("", None),
    ]
    rows = [chat("Go", images=[f"{name}.png" for name in names], episode_id=episode) for names, episode in shown]
    one = write_rows(tmp_path / "one.jsonl", rows)
    assert partition(load(one).samples) == [["1", "2", "3", "4"], ["10"], ["5", "6"], ["7", "8"], ["9"]]
    two = write_rows(tmp_path / "two.jsonl", [chat(images=["e.png"]), chat(images=["g.png"], episode_id=1)])
    assert {("one/5", "one/6", "two/1"), ("two/2",)} <= set(map(tuple, partition(load(one, two).samples)))


def test_episodes_that_start_on_the_same_home_screen_stay_apart(tmp_path):
    home = [picture(tmp_path / f"{at}/home.png") for at in range(2)]
    starts = [*map(str, home), *[base64.b64encode(home[0].read_bytes()).decode()] * 2, str(picture(tmp_path / "a.png"))]
    file = write_rows(tmp_path / "x.jsonl", [chat(images=[start], episode=at) for at, start in enumerate(starts)])
    assert len(partition(load(file).samples)) == load(file).episodes == 5
    assert len(partition(load(file, write_rows(tmp_path / "y.jsonl", [chat("Go", images=[])])).samples)) == 6


def test_the_split_does_not_depend_on_where_the_data_is(tmp_path):
    write_rows(tmp_path / "a/x.jsonl", [chat(images=[picture(tmp_path / f"a/{at}.png").name]) for at in range(30)])
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    here, there = (
        [one.id for one in split_samples(load(tmp_path / name / "x.jsonl").samples, 0.2, 1)[1]] for name in "ab"
    )
    assert here == there and len(here) == 6


@settings(derandomize=True, deadline=None)
@given(st.lists(st.integers(0, 12), max_size=60), st.floats(0, 0.99), st.integers(0, 9))
def test_no_group_is_on_both_sides_and_nothing_is_lost(groups, ratio, seed):
    samples = samples_of(groups)
    train, held = split_samples(samples, ratio, seed)
    assert sorted(train + held, key=lambda sample: sample.origin.record) == samples
    assert not {sample.group for sample in train} & {sample.group for sample in held}
    assert bool(train) == bool(samples)
    assert bool(held) == (len(set(groups)) > 1 and len(samples) * ratio > 1 - 1e-9)


def test_each_dataset_gives_its_share_and_a_giant_group_stays_in_training():
    samples = samples_of([0] * 800 + list(range(1, 201)), "a") + samples_of(range(100), "b") + samples_of(range(9), "c")
    held = [split_samples(samples, 0.1, seed)[1] for seed in range(2)]
    assert held[0] != held[1]
    assert [sample.dataset for sample in held[0]] == ["a"] * 100 + ["b"] * 10


def test_a_dataset_that_is_one_group_says_why_nothing_is_held_out(capsys):
    assert split_samples(samples_of([0] * 10), 0.5, 0)[1] == []
    assert "nothing is held out" in capsys.readouterr().err
