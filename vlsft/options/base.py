"""What every command's options are made of. One definition serves flags, config files, `args.json` and the docs."""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, ClassVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from vlsft import __version__
from vlsft.options.foreign import ForeignFlag

VERSION_KEY = "vlsft_version"


class Options(BaseModel):
    """Each field is a flag. Its description, or the docstring under it, is the flag's help."""

    model_config = ConfigDict(
        extra="forbid",
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        protected_namespaces=(),
        use_attribute_docstrings=True,
        defer_build=True,
    )

    positionals: ClassVar[tuple[str, ...]] = ()
    """Fields that may also be given without their flag, in order."""
    aliases: ClassVar[Mapping[str, str]] = {}
    """Other names for fields."""
    foreign_flags: ClassVar[Mapping[str, ForeignFlag]] = {}
    """ms-swift's flags that are not fields."""

    def args_json(self, **resolved: Any) -> str:
        """The text of `args.json`, which reruns the command. Secrets are never fields, so none is in it."""
        values = {VERSION_KEY: __version__, **self.model_dump(mode="json"), **resolved}
        return json.dumps(values, indent=2, ensure_ascii=False) + "\n"


def flag(default: Any, description: str, **constraints: Any) -> Any:
    """A field. A callable default is computed from the fields above it."""
    if callable(default):
        return Field(default_factory=default, description=description, **constraints)
    return Field(default, description=description, **constraints)


def _read_exponent(value: Any) -> Any:
    if isinstance(value, str) and "e" in value.lower():
        with suppress(ValueError):
            return float(value)
    return value


def read_json_object(value: Any) -> Any:
    """Inline JSON, or the path of a JSON file."""
    if not isinstance(value, str):
        return value
    try:
        return json.loads(value if value.lstrip().startswith("{") else Path(value).expanduser().read_bytes())
    except OSError as error:
        raise ValueError(f"it is neither a JSON object nor a file that can be read ({error.strerror})") from None
    except (ValueError, RecursionError) as error:
        raise ValueError(f"it is not valid JSON ({error})") from None


Count = Annotated[int, BeforeValidator(_read_exponent)]
"""A whole number that may be written `2e9`."""
JsonObject = Annotated[dict[str, Any], BeforeValidator(read_json_object)]
