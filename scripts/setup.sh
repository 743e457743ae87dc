#!/usr/bin/env bash
# Install nlvideo into .venv, with the extras named: `scripts/setup.sh dev peers`.
# PYTHON chooses the interpreter. A second call does nothing until pyproject.toml changes.
set -euo pipefail
cd "$(dirname "$0")/.."

supported() {
    "$1" -c 'import sys; sys.exit(sys.version_info < (3, 12))' 2>/dev/null
}

find_python() {
    # onnxruntime, which the export and the tests need, has no build for 3.15 yet.
    for python in ${PYTHON:-python$(<.python-version) python3.13 python3.12 python3 python3.15}; do
        if supported "$python"; then
            echo "$python"
            return
        fi
    done
    echo "error: nlvideo needs Python 3.12 or newer. Install 3.14, or set PYTHON to its path." >&2
    return 1
}

if [[ ! -x .venv/bin/pip ]]; then
    python=$(find_python)
    "$python" -m venv .venv
fi

extras=$(IFS=,; echo "$*")
installed=.venv/installed-${extras:-base}.toml
if ! cmp -s pyproject.toml "$installed"; then
    echo "Installing into .venv. The first time takes minutes: PyTorch is large." >&2
    .venv/bin/pip install --quiet --editable ".${extras:+[$extras]}"
    cp pyproject.toml "$installed"
fi
