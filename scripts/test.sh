#!/usr/bin/env bash
# Run the tests in two processes; arguments go to pytest, and -n 0 keeps them in one.
set -euo pipefail
cd "$(dirname "$0")/.."

scripts/install-dev.sh
# Otherwise each process's idle PyTorch threads spin on the cores that the other needs.
export OMP_WAIT_POLICY=PASSIVE
# The install compiles nothing, so with this set, each process that a test starts would compile its imports anew.
unset PYTHONDONTWRITEBYTECODE
exec .venv/bin/python -m pytest -n 2 "$@"
