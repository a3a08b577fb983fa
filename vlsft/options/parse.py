"""From a command line, a config file and the environment to checked options."""

import difflib
import os
import re
import reprlib
from collections.abc import Sequence
from typing import TypeVar

from pydantic import ValidationError

from vlsft.console import say
from vlsft.errors import UserError
from vlsft.options.base import VERSION_KEY, Options
from vlsft.options.config_file import CONFIG_SUFFIXES, Setting, read_config
from vlsft.options.environment import export_variables, read_environment
from vlsft.options.flags import POSITIONAL_PREFIX, build_parser, takes_many
from vlsft.options.system_prompt import read_system_prompt

OptionsT = TypeVar("OptionsT", bound=Options)

FLAG = re.compile(r"--[A-Za-z][\w-]*(?==|$)")


def parse_options(cls: type[OptionsT], argv: Sequence[str], prog: str = "vlsft") -> OptionsT:
    """Flags override the config file, which overrides the environment. `--help` raises SystemExit."""
    notes: list[str] = []
    flags = _read_flags(cls, argv, prog)
    config = flags.pop("config", None)
    settings = (_read_file(cls, config.value, notes) if config else {}) | flags
    environment = read_environment(cls.model_fields, settings.pop("model_kwargs", None))
    for name in [name for name in settings if name not in cls.model_fields]:
        setting = settings.pop(name)
        notes += filter(None, [cls.foreign_flags[name].apply(setting.label, setting.value)])
    options = _validate(cls, environment | settings)
    if "max_pixels" in environment and "max_pixels" in settings:
        by_variable = _validate(cls, environment | settings | {"max_pixels": environment["max_pixels"]})
        options = _with_lower_limit(options, by_variable, notes)
    # Under torchrun the launcher has said these already.
    if "VLSFT_LAUNCH" not in os.environ:
        for note in notes:
            say(note)
    return options


def _with_lower_limit(by_flag: OptionsT, by_variable: OptionsT, notes: list[str]) -> OptionsT:
    """ms-swift applies both limits, so the lower one decides."""
    flag_limit, variable_limit = dict(by_flag)["max_pixels"], dict(by_variable)["max_pixels"]
    if flag_limit != variable_limit:
        notes.append(f"--max_pixels is {flag_limit} and MAX_PIXELS is {variable_limit}: the lower one applies.")
    return by_flag if flag_limit <= variable_limit else by_variable


def _read_flags(cls: type[Options], argv: Sequence[str], prog: str) -> dict[str, Setting]:
    words = [_with_underscores(word) for word in argv]
    if words and not cls.positionals and words[0].lower().endswith(CONFIG_SUFFIXES) and not FLAG.match(words[0]):
        words.insert(0, "--config")
    namespace, leftovers = build_parser(cls, prog).parse_known_args(words)
    if leftovers:
        if flag := FLAG.match(leftovers[0]):
            raise _unknown(flag[0], flag[0][2:], cls, dashes="--")
        raise UserError(f"{leftovers[0]!r} belongs to no flag. Quote a value that has spaces. See `{prog} --help`.")
    values = vars(namespace)
    for name in cls.positionals:
        if bare := values.pop(POSITIONAL_PREFIX + name):
            if name in values and not isinstance(bare, list):
                raise UserError(f"--{name} is given twice: as {bare} and as {values[name]}.")
            values[name] = bare + values[name] if name in values else bare
    for name in values.keys() & (cls.foreign_flags.keys() - cls.model_fields.keys()):
        values[name] = " ".join(values[name]) if values[name] else True
    settings = {name: Setting(value, f"--{name}") for name, value in values.items()}
    if "system" in settings:
        settings["system"] = read_system_prompt(settings["system"])
    return settings


def _with_underscores(word: str) -> str:
    flag = FLAG.match(word)
    return "--" + flag[0][2:].replace("-", "_") + word[flag.end() :] if flag else word


def _read_file(cls: type[Options], path: str, notes: list[str]) -> dict[str, Setting]:
    entries = read_config(path)
    is_args_json = entries.pop(VERSION_KEY, None) is not None
    if "swift_version" in entries:
        raise UserError(f"{path} is ms-swift's record of a run, with values that it derived. Give its flags instead.")
    if env_map := entries.pop("ENV", None):
        notes += export_variables(env_map)
    settings: dict[str, Setting] = {}
    for key, setting in entries.items():
        name = cls.aliases.get(key, key)
        field = cls.model_fields.get(name)
        if not field and name not in (*cls.foreign_flags, "model_kwargs"):
            raise _unknown(setting.label, key, cls)
        if name in settings:
            raise UserError(f"{setting.label} sets {name} again. Keep one.")
        if setting.value is None:
            continue
        if field and takes_many(field) and not isinstance(setting.value, list):
            setting = Setting([setting.value], setting.label)
        # An args.json holds the prompt itself, which must not be read a second time.
        if name == "system" and not is_args_json and isinstance(setting.value, str):
            setting = read_system_prompt(setting)
        settings[name] = setting
    return settings


def _unknown(label: str, name: str, cls: type[Options], dashes: str = "") -> UserError:
    known = [*cls.model_fields, *cls.aliases, *cls.foreign_flags]
    (nearest,) = difflib.get_close_matches(name[:100].lower(), known, n=1, cutoff=0)
    return UserError(f"{label} is not an option. The nearest is {dashes}{nearest}.")


def _validate(cls: type[OptionsT], settings: dict[str, Setting]) -> OptionsT:
    try:
        return cls.model_validate({name: setting.value for name, setting in settings.items()})
    except ValidationError as failure:
        causes: dict[str, list[str]] = {}
        for error in failure.errors():
            name = str(error["loc"][0]) if error["loc"] else ""
            cause = error["msg"].removeprefix("Value error, ").replace("Input should", "it should").rstrip(".")
            if error["type"] == "missing" and name not in settings:
                causes[f"--{name} "] = ["is required"]
            elif name in settings:
                shown = reprlib.Repr()
                shown.maxstring = 200
                causes.setdefault(f"{settings[name].label} {shown.repr(settings[name].value)}: ", []).append(cause)
            elif error["type"] != "default_factory_not_called":
                causes.setdefault(f"--{name}: " if name else "", []).append(cause)
        lines = [f"{subject}{', or '.join(dict.fromkeys(reasons))}." for subject, reasons in causes.items()]
        raise UserError("\n".join(lines)) from None
