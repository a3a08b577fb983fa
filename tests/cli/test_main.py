import subprocess
import sys
from importlib import metadata

import pytest

from vlsft import __version__
from vlsft.cli.main import COMMANDS, main


def test_version(capsys):
    assert main(["--version"]) == 0
    assert capsys.readouterr().out == f"vlsft {__version__}\n"


@pytest.mark.parametrize(
    ("argv", "words"),
    [
        ([], "no command was given"),
        (["evl"], "The nearest is `eval`"),
        (["sft"], "--model is required"),
        (["sft", "--model", "m", "--dataset", "d", "--deepspeed", '{"zero_optimization": {"stage": 7}}'], "stage"),
    ],
)
def test_a_bad_command_line_exits_2_with_a_message(capsys, argv, words):
    assert main(argv) == 2
    captured = capsys.readouterr()
    assert captured.err.startswith("error: ")
    assert words in captured.err
    assert not captured.out


def test_help_of_every_command_needs_no_torch():
    script = f"""
import sys
from vlsft.cli.main import main
for argv in (["--help"], *([name, "--help"] for name in {list(COMMANDS)})):
    assert main(argv) == 0, argv
    assert "torch" not in sys.modules, argv
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert all(f"usage: vlsft {name}" in done.stdout for name in COMMANDS)


def test_a_closed_pipe_ends_quietly():
    process = subprocess.Popen(
        [sys.executable, "-m", "vlsft", "--help"], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    )
    process.stdout.close()
    assert (process.stderr.read(), process.wait()) == (b"", 141)


def test_doctor_names_versions_and_the_kernel(capsys):
    import torch

    assert main(["doctor"]) == 0
    rows = {line[:15].strip(): line[15:] for line in capsys.readouterr().out.splitlines()}
    assert torch.__version__.startswith(rows["torch"])
    assert rows["deepspeed"] == metadata.version("deepspeed")
    assert ("flash" in rows["attention"]) == torch.cuda.is_available()


def test_doctor_says_what_to_install(capsys, monkeypatch, tmp_path):
    record = tmp_path / "vlsft-0.dist-info"
    record.mkdir()
    (record / "METADATA").write_text("Name: vlsft\nVersion: 0\nRequires-Dist: pillow>=999\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert main(["doctor"]) == 1
    assert "pip install 'pillow>=999'" in capsys.readouterr().err
