import os
import re
import runpy
import shlex
from pathlib import Path

import pytest

from vlsft.options.parse import parse_options
from vlsft.options.sft import SftOptions

ROOT = Path(__file__).parents[2]
PAGE = ROOT / "docs/options.md"


def test_the_page_is_current():
    page = runpy.run_path(str(ROOT / "scripts/options_page.py"))["page"]()
    assert PAGE.read_text() == page, "run: python scripts/options_page.py > docs/options.md"


def test_its_config_example_parses(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", {})
    config = tmp_path / "run.yaml"
    config.write_text(re.search(r"```yaml\n(.*?)```", PAGE.read_text(), re.S)[1])
    assert parse_options(SftOptions, [str(config)]).coordinates == "pixels"
    assert os.environ == {"NPROC_PER_NODE": "2"}


@pytest.mark.parametrize("page", ["ms-swift.md", "multi-gpu.md"])
def test_the_launch_commands_in_the_docs_parse(page):
    text = (ROOT / "docs" / page).read_text().replace("\\\n", " ")
    (command,) = re.findall(r"^NPROC_PER_NODE=.* vlsft sft (.*)", text, re.M)
    assert parse_options(SftOptions, shlex.split(command)).deepspeed == "zero2"
