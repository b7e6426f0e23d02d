# shellcheck shell=bash
# Source this to put the checkout's commands and the shared steps first on PATH. The checkout's
# .venv goes there too, unless the Python already on PATH has what the recipes need.
KALDI_PY_ROOT=$(CDPATH='' cd -P -- "$(dirname -- "${BASH_SOURCE[0]}")/../.." && pwd)
if [[ -x $KALDI_PY_ROOT/.venv/bin/python3 ]] &&
  ! python3 "$KALDI_PY_ROOT/egs/steps/has_packages.py" 2>/dev/null; then
  PATH=$KALDI_PY_ROOT/.venv/bin:$PATH
fi
export KALDI_PY_ROOT PATH=$KALDI_PY_ROOT/bin:$KALDI_PY_ROOT/egs/steps:$PATH LC_ALL=C
