"""ms-swift's environment variables, as settings."""

import os
from collections.abc import Collection

from vlsft.errors import UserError
from vlsft.options.base import read_json_object
from vlsft.options.config_file import Setting

VARIABLES = {
    "max_pixels": "MAX_PIXELS",
    "min_pixels": "MIN_PIXELS",
    "image_max_token_num": "IMAGE_MAX_TOKEN_NUM",
    "image_min_token_num": "IMAGE_MIN_TOKEN_NUM",
    "image_root": "ROOT_IMAGE_DIR",
    "bbox_format": "QWENVL_BBOX_FORMAT",
}


def export_variables(env_map: Setting) -> list[str]:
    """A config file's `ENV:` map sets the variables that are not set yet. Returns a line for each that is."""
    if not isinstance(env_map.value, dict):
        raise UserError(f"{env_map.label} must map variable names to values.")
    notes = []
    for name, value in env_map.value.items():
        try:
            kept = os.environ.setdefault(str(name), str(value))
        except (ValueError, OSError) as error:
            raise UserError(f"{env_map.label}: {name} cannot be set ({error}).") from None
        if kept != str(value):
            notes.append(f"{env_map.label}: {name} is already set in the environment, and keeps that value.")
    return notes


def read_environment(fields: Collection[str], model_kwargs: Setting | None) -> dict[str, Setting]:
    """`--model_kwargs` is ms-swift's way to set the same variables from a flag."""
    settings = {
        name: Setting(os.environ[variable], variable)
        for name, variable in VARIABLES.items()
        if name in fields and os.environ.get(variable)
    }
    if model_kwargs:
        try:
            kwargs = dict(read_json_object(model_kwargs.value))
        except (ValueError, TypeError) as error:
            raise UserError(f"{model_kwargs.label}: {error}.") from None
        names = {variable: name for name, variable in VARIABLES.items()}
        for key, value in kwargs.items():
            if (name := names.get(str(key).upper())) is None:
                raise UserError(f"{model_kwargs.label}: {key} is not supported, only {', '.join(names).lower()}.")
            settings[name] = Setting(value, f"{model_kwargs.label} {key}")
    return settings
