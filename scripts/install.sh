#!/usr/bin/env bash
# Makes .venv with the tested versions, or brings it up to date. Usage: scripts/install.sh [EXTRAS], such as `dev`.
set -euo pipefail
cd "$(dirname "$0")/.."

extras=${1:-}
stamp=.venv/installed${extras:+-$extras}
wanted=$(cat pyproject.toml constraints.txt | cksum)
if [[ -f $stamp && $(<"$stamp") == "$wanted" ]]; then
    exit 0
fi

if [[ ! -x .venv/bin/pip ]]; then
    for python in ${PYTHON:-python3 python3.13 python3.12 python3.11} ""; do
        if [[ -z $python ]]; then
            echo "error: vlsft needs Python 3.11 or later. Set PYTHON to its path." >&2
            exit 2
        fi
        "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && break
    done
    "$python" -m venv .venv
fi

echo "Installing into .venv. The first time, PyTorch takes a few minutes." >&2
.venv/bin/python -m pip install --quiet --disable-pip-version-check -c constraints.txt -e ".${extras:+[$extras]}"
echo "$wanted" >"$stamp"
