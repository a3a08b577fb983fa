"""The scripts that install, demonstrate and test. Their pip, ruff, mypy and pytest only note their arguments."""

import re

import pytest

from tests.support.shell import ROOT, run_bash, write_program

INSTALL = "pip install --quiet --disable-pip-version-check -c constraints.txt -e"


def calls(clone):
    return (clone / "calls.txt").read_text().splitlines()


def test_install_runs_pip_again_only_when_the_dependencies_change(clone):
    assert run_bash("scripts/install.sh; cd scripts; ./install.sh", clone) == 0
    assert calls(clone) == [f"{INSTALL} ."]
    assert run_bash("echo rich==13.0 >>constraints.txt; scripts/install.sh", clone) == 0
    assert calls(clone) == [f"{INSTALL} ."] * 2


def test_a_failed_install_is_tried_again(clone):
    write_program(clone / ".venv/bin/pip", "exit 1")
    assert [run_bash("scripts/install.sh", clone) for _ in range(2)] == [1, 1]


def test_install_says_which_python_it_needs(clone, capfd):
    assert run_bash("rm .venv/bin/pip; PYTHON=false scripts/install.sh", clone) == 2
    assert "needs Python 3.11" in capfd.readouterr().err


def test_demo_installs_and_hands_on_its_arguments_and_status(clone):
    asked = []
    assert run_bash("scripts/demo.sh --output_dir 'my demo'", clone, lambda argv: asked.append(argv) or 3) == 3
    assert (calls(clone), asked) == ([f"{INSTALL} ."], [["demo", "--output_dir", "my demo"]])


@pytest.mark.parametrize("failing", [None, "ruff", "mypy", "pytest"])
def test_the_test_script_fails_if_any_check_does(clone, failing):
    if failing:
        write_program(clone / ".venv/bin" / failing, "exit 1")
    assert run_bash("scripts/test.sh -k loss", clone) == bool(failing)
    if not failing:
        assert [call.split()[0] for call in calls(clone)] == ["pip", "ruff", "ruff", "mypy", "pytest"]
        assert calls(clone)[-1].endswith(" -k loss")


def test_no_script_is_left_without_a_test():
    """A script counts if a test names it, or if a script that counts calls it."""
    scripts = {path.name: path.read_text() for path in (ROOT / "scripts").iterdir() if path.is_file()}
    callers = [path.read_text() for path in (ROOT / "tests").rglob("test_*.py")]
    for caller in callers:
        called = [name for name in scripts if re.search(rf"[\"/]{re.escape(name)}", caller)]
        callers += [re.sub(r"(?m)^#.*", "", scripts.pop(name)) for name in called]
    assert list(scripts) == []
