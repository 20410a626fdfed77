#!/usr/bin/env bash
# Python and wheels for aarch64, under QEMU, on this checkout. The arguments are Python's, as in: -m pytest -q
# It needs Debian's qemu-user-static and libc6-arm64-cross, and micromamba.
set -euo pipefail
cd "$(dirname "$0")/.."
home=${ARM_HOME:-$PWD/.venv-arm}

if [ ! -d "$home" ]; then
    CONDA_OVERRIDE_GLIBC=2.36 micromamba create --yes --quiet --prefix "$home" --platform linux-aarch64 \
        --channel conda-forge python=3.11 libstdcxx
fi

if [ pyproject.toml -nt "$home/installed" ]; then
    .venv/bin/pip install --quiet uv
    # Later builds of PyTorch for aarch64 bring several gigabytes of CUDA.
    .venv/bin/uv pip install --quiet --python .venv/bin/python --python-platform aarch64-manylinux_2_36 \
        --python-version 3.11 --target "$home/lib/python3.11/site-packages" --requirements pyproject.toml \
        torch==2.9.1 pytest pytest-xdist hypothesis psutil
    touch "$home/installed"
fi

# Python takes this script for its own program, so the processes that it starts are emulated too.
cat > "$home/bin/emulated" <<END
#!/bin/sh
exec qemu-aarch64-static -cpu neoverse-n1 -L /usr/aarch64-linux-gnu -0 "$home/bin/emulated" "$home/bin/python3.11" "\$@"
END
chmod +x "$home/bin/emulated"
PYTHONPATH=$PWD/src exec "$home/bin/emulated" "$@"
