"""Small datasets on disk, read through their templates."""

import json

from PIL import Image

from vlsft.data.episode import Episode
from vlsft.data.images import ImageFinder
from vlsft.data.records import read_records
from vlsft.data.sample import Problem
from vlsft.data.templates import load_template, pick_template, read_episodes
from vlsft.data.templates.tfrecord import is_tfrecord, read_tfrecord


def save_picture(path, size=(1080, 2400)):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("1", size).save(path)
    return path


def save_json(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value))
    return path


def template_of(path, name=None):
    first = [record[1] for record in records_of(path) if not isinstance(record, Problem)][:20]
    return load_template(name, first, path) if name else pick_template(first, path)


def records_of(path):
    return read_tfrecord(path) if is_tfrecord(path) else read_records(path)


def read(path, name=None, *, need_images=True):
    """The episodes and the problems of one file."""
    found = list(read_episodes(template_of(path, name), records_of(path), ImageFinder(path, required=need_images)))
    return [one for one in found if isinstance(one, Episode)], [one for one in found if isinstance(one, Problem)]


def steps_of(path, name=None, *, need_images=True):
    """The steps of a file that has no problems."""
    episodes, problems = read(path, name, need_images=need_images)
    assert problems == []
    return [step for episode in episodes for step in episode.steps]


def actions_of(steps):
    return [action for step in steps for action in step.target.actions]
