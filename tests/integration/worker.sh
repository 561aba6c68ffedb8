#!/usr/bin/env bash
# Starts a worker as Beam's container would, in a fresh environment that has the dependencies but
# not tft_ext. Beam's boot program then installs what the job shipped.
set -euo pipefail
cd "$(mktemp -d -p "$WORKERS")"
"$BASE_PYTHON" -m venv --without-pip env
# Python does not follow an editable install's .pth file in a folder named by PYTHONPATH.
export PATH=$PWD/env/bin:$PATH PYTHONPATH=$DEPENDENCIES RUN_PYTHON_SDK_IN_DEFAULT_ENVIRONMENT=1
if python -c 'import tft_ext' 2>/dev/null; then
  echo "This worker already has tft_ext, so it cannot show that shipping works." >&2
  exit 1
fi
# Prism wraps the worker's id in quotes, as if for a shell.
exec "$BOOT" "${@//\'/}" --semi_persist_dir="$PWD"
