#!/usr/bin/env bash
# Install what is missing, then run every quick check. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."

scripts/setup.sh dev
PATH=$PWD/.venv/bin:$PATH

ruff check .
ruff format --check .
mypy
lint-imports
pytest --numprocesses auto --maxprocesses 8 "$@"
