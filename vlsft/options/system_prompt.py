"""The value of `--system`: a prompt, or the file that holds one."""

import os
import re
from pathlib import Path

from vlsft.errors import UserError
from vlsft.options.config_file import Setting

MAX_PROMPT_BYTES = 2**22
LOOKS_LIKE_A_PATH = re.compile(r"[^\n]*\.txt|\S+\.(md|prompt|jinja2?|j2|text|json|ya?ml)|[\w.~-]*(/[\w.-]+)+", re.I)


def read_system_prompt(setting: Setting) -> Setting:
    """A path that is missing is an error: it must not become the prompt."""
    text = str(setting.value)
    path = os.path.expanduser(text)
    if not os.path.isfile(path):
        if len(text) < 4096 and LOOKS_LIKE_A_PATH.fullmatch(text):
            raise UserError(f"{setting.label}: {text} looks like a path, and there is no such file.")
        return Setting(text.replace("\\n", "\n"), setting.label)
    if os.path.getsize(path) > MAX_PROMPT_BYTES:
        raise UserError(f"{setting.label}: {text} is over 4 MiB, too long for a prompt.")
    try:
        prompt = Path(path).read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise UserError(f"{setting.label}: {text} cannot be read as UTF-8 text ({error}).") from None
    if not prompt.strip():
        raise UserError(f"{setting.label}: {text} is empty. For no system prompt, give --system ''.")
    return Setting(prompt, setting.label)
