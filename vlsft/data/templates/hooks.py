"""Functions that templates can call, for what JMESPath cannot say."""

import functools
import io
import json
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from jmespath.functions import Functions, signature
from PIL import Image

from vlsft.data.templates import values
from vlsft.gui.actions import Direction
from vlsft.gui.geometry import Point

_ANY: dict[str, list[str]] = {"types": []}
_STRING = {"types": ["string"]}
_LEVELS_UP = 3


def nearby(file: str | Path, name: str) -> list[str]:
    """Where a dataset may keep something: beside one of its files, or in the folders above."""
    return [os.path.join(parent, name) for parent in Path(os.path.abspath(file)).parents[:_LEVELS_UP]]


@functools.lru_cache(maxsize=8)
def _subfolders(folder: str, modified_ns: int) -> list[str]:
    """Archives unpack into nested or numbered folders."""
    return [parent for parent, _, names in os.walk(folder) if names and parent != folder]


class Hooks(Functions):
    """JMESPath finds these by their `_func_` prefix. `is_file` is told of every file that they depend on."""

    def __init__(self, file: str | Path, is_file: Callable[[str], bool]) -> None:
        self._file, self._is_file = file, is_file
        self._folders: dict[str, list[str]] = {}

    @signature(_ANY)
    def _func_json(self, value: Any) -> Any:
        return values.structure(value)

    @signature(_ANY)
    def _func_text(self, value: Any) -> str | None:
        return values.text(value)

    @signature(_ANY, _STRING)
    def _func_capture(self, value: Any, pattern: str) -> str | None:
        try:
            found = re.search(pattern, values.text(value) or "")
        except re.error as error:
            raise ValueError(f"{pattern!r} is not a regular expression: {error}") from None
        return found[min(1, found.re.groups)] if found else None

    @signature(_ANY, _ANY)
    def _func_first(self, value: Any, count: Any) -> list[Any]:
        return values.items(value)[: int(values.number(count) or 0)]

    @signature()
    def _func_data_file(self) -> str:
        return Path(os.path.abspath(self._file)).as_posix()

    @signature(_STRING, _ANY)
    def _func_locate(self, folder_name: str, name: Any) -> str | None:
        if folder_name not in self._folders:
            self._folders[folder_name] = self._folders_named(folder_name)
        name = os.path.basename(values.text(name) or "")
        return next(filter(self._is_file, (os.path.join(folder, name) for folder in self._folders[folder_name])), None)

    def _folders_named(self, name: str) -> list[str]:
        for folder in nearby(self._file, name):
            self._is_file(folder)
            if os.path.isdir(folder):
                return [folder, *_subfolders(folder, os.stat(folder).st_mtime_ns)]
        return []

    @signature(_STRING, _ANY)
    def _func_sidecar(self, folder_name: str, image: Any) -> Any:
        stem = os.path.splitext((values.text(image) or "").replace("\\", "/"))[0]
        if (path := self._func_locate(folder_name, f"{stem}.json")) is None:
            return None
        try:
            with open(path, "rb") as stream:
                return json.load(stream)
        except (OSError, ValueError, RecursionError) as error:
            raise ValueError(f"{path} cannot be read: {error}") from None

    @signature(_ANY, _ANY)
    def _func_swipe_direction(self, start: Any, end: Any) -> str:
        return Direction.of_swipe(Point(*values.numbers(start, 2)), Point(*values.numbers(end, 2))).value

    @signature(_ANY, _ANY, _ANY, _ANY)
    def _func_raw_pixels(self, content: Any, *shape: Any) -> Any:
        """Uncompressed rows of bytes become a PNG. A path or a picture file passes through."""
        if not isinstance(content := values.single(content), bytes):
            return content
        width, height, channels = map(int, values.numbers(shape, 3))
        mode = {1: "L", 3: "RGB", 4: "RGBA"}.get(channels)
        if mode is None or len(content) != width * height * channels:
            return content
        picture = io.BytesIO()
        Image.frombytes(mode, (width, height), content).save(picture, "PNG", compress_level=1)
        return picture.getvalue()

    @signature(_ANY)
    def _func_tree_boxes(self, tree: Any) -> dict[str, list[list[int]]]:
        """The visible and the clickable nodes of an Android accessibility forest, serialized or as a list of nodes."""
        if isinstance(tree, bytes):
            from vlsft.data.templates.messages import forest_nodes

            nodes = forest_nodes(tree)
        else:
            nodes = [
                ([box.get(side) for side in ("x_min", "y_min", "x_max", "y_max")], node.get("is_clickable", False))
                for node in (tree if isinstance(tree, list) else [])
                if isinstance(node, dict) and node.get("is_visible", True)
                if isinstance(box := node.get("bbox_pixels"), dict)
            ]
        return {"all": [box for box, _ in nodes], "clickable": [box for box, clickable in nodes if clickable]}
