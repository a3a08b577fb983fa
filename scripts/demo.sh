#!/usr/bin/env bash
# Installs into .venv, then trains a small model on drawn phone screens. Arguments go to `vlsft demo`.
set -euo pipefail
root=$(dirname "$0")/..

"$root/scripts/install.sh"
exec "$root/.venv/bin/vlsft" demo "$@"
