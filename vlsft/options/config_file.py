"""Options from a YAML or JSON file: a run config, or a run's `args.json`."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from vlsft.errors import UserError

CONFIG_SUFFIXES = (".yaml", ".yml", ".json")
MAX_CONFIG_BYTES = 2**20


@dataclass(frozen=True)
class Setting:
    value: Any
    label: str
    """How a message names it: `--seed`, `MAX_PIXELS` or `run.yaml, line 3: seed`."""


class _Loader(yaml.SafeLoader):
    def compose_node(self, parent: Any, index: Any) -> Any:
        # An alias of a collection can stand for exponentially many values.
        is_alias = self.check_event(yaml.AliasEvent)
        node = super().compose_node(parent, index)
        if is_alias and node and not isinstance(node, yaml.ScalarNode):
            raise yaml.MarkedYAMLError(problem="an alias may repeat one value only", problem_mark=node.start_mark)
        return node


# YAML 1.1 reads `2e8` as text, which is not what a nested DeepSpeed config means by it.
_Loader.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"[-+]?\d+\.?\d*[eE][-+]?\d+$"), "-+0123456789")


def read_config(path: str) -> dict[str, Setting]:
    """The file's settings by key. A null asks for the default."""
    try:
        with Path(path).expanduser().open("rb") as file:
            content = file.read(MAX_CONFIG_BYTES + 1)
        if len(content) > MAX_CONFIG_BYTES:
            raise ValueError("a config file may hold 1 MiB at most; a data file goes after --dataset")
        entries = _json_entries(content) if path.lower().endswith(".json") else _yaml_entries(content)
    except OSError as error:
        raise UserError(f"{path}: the config file cannot be read ({error.strerror}).") from None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise UserError(f"{path}{line}: not valid YAML: {error.problem}.") from None
    except RecursionError:
        raise UserError(f"{path}: the values are nested too deeply.") from None
    except (ValueError, yaml.YAMLError) as error:
        raise UserError(f"{path}: {' '.join(str(error).split())}.") from None
    settings: dict[str, Setting] = {}
    for key, value, line_number in entries:
        name = key.lstrip("-").replace("-", "_")
        label = f"{path}, line {line_number}: {key}"
        if name in settings:
            raise UserError(f"{label} is given twice. Keep one.")
        settings[name] = Setting(value, label)
    return settings


def _json_entries(content: bytes) -> list[tuple[str, Any, int]]:
    values = json.loads(content)
    if not isinstance(values, dict):
        raise ValueError("a config file is one object of option names; a data file goes after --dataset")
    # json keeps no positions and drops repeated keys, so the outermost keys are found again among the tokens.
    text = content.decode(json.detect_encoding(content))
    entries, depth, line = [], 0, 1
    for token in re.finditer(r'("(?:[^"\\]|\\.)*")(\s*:)?|[{}\n]', text):
        if token[2] and depth == 1:
            key = json.loads(token[1])
            entries.append((key, values[key], line))
        depth += (token[0] == "{") - (token[0] == "}")
        line += token[0].count("\n")
    return entries


def _yaml_entries(content: bytes) -> list[tuple[str, Any, int]]:
    loader = _Loader(content)
    root = loader.get_single_node()
    if root is None:
        return []
    if not isinstance(root, yaml.MappingNode):
        raise ValueError("a config file is a list of `option: value` lines")
    return [(str(key.value), _as_typed(loader, node), key.start_mark.line + 1) for key, node in root.value]


def _as_typed(loader: _Loader, node: yaml.Node) -> Any:
    """A scalar stays the text that was typed, as a flag's value does: `save_strategy: no` is not false."""
    if isinstance(node, yaml.SequenceNode):
        return [_as_typed(loader, item) for item in node.value]
    if isinstance(node, yaml.ScalarNode):
        return None if node.tag.endswith(":null") else node.value
    return loader.construct_object(node, deep=True)
