#!/usr/bin/env bash
# Usage: tfx_env.sh UV PYTHON FOLDER
# Builds an environment with TFX and this checkout. TFX needs its own, because it pins old
# versions of pyarrow and scikit-learn.
set -euo pipefail
uv=$1 python=$2 env=$(realpath -m "$3")
checkout=$(dirname "$0")/..

# ml-metadata's wheel needs this glibc. On older systems, Python is relinked to a private copy.
glibc=2.39
system_glibc=$(getconf GNU_LIBC_VERSION | cut -d' ' -f2)
if printf '%s\n' "$glibc" "$system_glibc" | sort --check=quiet --version-sort; then
  relink=false
elif conda=$(command -v micromamba || command -v mamba || command -v conda); then
  relink=true
else
  echo "TFX needs glibc $glibc and this system has $system_glibc. Install micromamba, mamba or" \
    "conda, so that a private copy can be fetched, or use a newer system (Ubuntu 24.04)." >&2
  exit 1
fi

"$uv" venv --quiet --clear --python "$python" "$env"
# Transform and Trainer install their module_file with pip, and build it with setuptools.
"$uv" pip install --quiet --python "$env/bin/python" \
  --python-platform "x86_64-manylinux_${glibc/./_}" \
  tfx==1.21.0 pip setuptools pytest --editable "$checkout"

if $relink; then
  "$conda" create --quiet --yes --prefix "$env/glibc" --override-channels --channel conda-forge \
    "sysroot_linux-64=$glibc" libstdcxx patchelf >/dev/null
  sysroot=$env/glibc/x86_64-conda-linux-gnu/sysroot/lib64
  python_lib=$("$env/bin/python" -c 'import sys; print(sys.base_prefix)')/lib
  cp --remove-destination "$(realpath "$env/bin/python")" "$env/bin/python"
  # An RPATH, unlike a RUNPATH, also holds for the extension modules that Python loads.
  "$env/glibc/bin/patchelf" --set-interpreter "$sysroot/ld-linux-x86-64.so.2" --force-rpath \
    --set-rpath "$sysroot:$env/glibc/lib:$python_lib:/usr/lib/x86_64-linux-gnu:/usr/lib64" \
    "$env/bin/python"
fi
"$env/bin/python" -c 'import ml_metadata'
