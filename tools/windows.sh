#!/usr/bin/env bash
# Windows' own Python and wheels, under Wine, on this checkout. The arguments are Python's, as in: -m pytest -q
# It needs Debian's wine, wine64 and binutils-mingw-w64-x86-64, and micromamba.
set -euo pipefail
cd "$(dirname "$0")/.."
home=${WINDOWS_HOME:-$PWD/.venv-windows}

export WINEPREFIX=$home/wine WINEDEBUG=-all
export KMP_AFFINITY=disabled  # Intel's OpenMP would make a NUMA call that Wine 8 lacks
# Microsoft's runtimes, since Wine's have no complex functions and fail in C++ exceptions. A crash opens no debugger.
export WINEDLLOVERRIDES='ucrtbase,vcruntime140,vcruntime140_1,msvcp140=n,b;winedbg.exe=d'
export HF_HUB_DISABLE_SYMLINKS=1  # Wine says that it makes links, and makes none
export HF_HUB_ETAG_TIMEOUT=300  # Windows' sockets refuse the very long ones that Linux may have been given

if [ ! -d "$home/python" ]; then
    micromamba create --yes --quiet --prefix "$home/python" --platform win-64 --channel conda-forge python=3.11
fi

if [ ! -d "$WINEPREFIX" ]; then
    wine winecfg -v win10
    # Wheels that were built with Rust ask this library for random bytes, and Wine 8 has only the older function.
    printf 'LIBRARY bcryptprimitives.dll\nEXPORTS\nProcessPrng=advapi32.SystemFunction036\n' > "$home/random.def"
    x86_64-w64-mingw32-ld --shared -e 0 "$home/random.def" -o "$WINEPREFIX/drive_c/windows/system32/bcryptprimitives.dll"
fi

if [ pyproject.toml -nt "$home/installed" ]; then
    .venv/bin/pip install --quiet uv
    .venv/bin/uv pip install --quiet --python .venv/bin/python --python-platform x86_64-pc-windows-msvc \
        --python-version 3.11 --target "$home/python/Lib/site-packages" --requirements pyproject.toml --extra dev \
        "torch==$(.venv/bin/python -c 'import torch; print(torch.__version__.partition("+")[0])')"
    touch "$home/installed"
fi

PYTHONPATH=$(winepath --windows "$PWD/src")
export PYTHONPATH
# Under Wine, Python starts only if its standard streams are pipes.
true | wine "$home/python/python.exe" "$@" 2>&1 | cat
