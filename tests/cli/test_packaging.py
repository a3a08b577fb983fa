"""The package as it is installed outside the checkout."""

import os
import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from vlsft import __version__

ROOT = Path(__file__).parents[2]


def build(target, source, folder):
    command = [sys.executable, "-m", "hatchling", "build", "--target", target, "--directory", folder]
    subprocess.run(command, cwd=source, check=True, capture_output=True)
    return next(folder.iterdir())


@pytest.mark.parametrize("through_sdist", [False, True])
def test_the_wheel_adds_only_vlsft_and_finds_its_templates(tmp_path, through_sdist):
    source = ROOT
    if through_sdist:
        shutil.unpack_archive(build("sdist", ROOT, tmp_path / "sdist"), tmp_path / "source")
        source = tmp_path / f"source/vlsft-{__version__}"
    wheel = build("wheel", source, tmp_path / "wheel")
    site = tmp_path / "site"
    zipfile.ZipFile(wheel).extractall(site)
    assert {path.name for path in site.iterdir()} == {"vlsft", f"vlsft-{__version__}.dist-info"}
    assert list(site.glob("*.dist-info/licenses/LICENSE"))

    script = "import sys, vlsft.cli.main as cli; print(cli.__file__); sys.exit(cli.main(['data', 'templates']))"
    environment = os.environ | {"PYTHONPATH": str(site)}
    listing = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=environment, text=True)
    assert listing.startswith(str(site))
    shipped = [path.stem for path in (ROOT / "data_templates").glob("*/*.yaml")]
    assert shipped
    assert [name for name in shipped if name not in listing] == []


def test_every_dependency_is_pinned_to_a_version_that_it_allows():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [
        line for name, lines in project["optional-dependencies"].items() if name != "flash-attn" for line in lines
    ]
    lines = (ROOT / "constraints.txt").read_text().splitlines()
    pins = dict(line.split("==") for line in lines if not line.startswith("#"))
    for wanted in map(Requirement, project["dependencies"] + extras):
        if wanted.name != "vlsft":
            assert pins[canonicalize_name(wanted.name)] in wanted.specifier, wanted
