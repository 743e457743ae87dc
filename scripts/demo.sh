#!/usr/bin/env bash
# Install what is missing, then run the demo. Arguments go to `nlvideo demo`.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)

"$root/scripts/setup.sh"
exec "$root/.venv/bin/nlvideo" demo "$@"
