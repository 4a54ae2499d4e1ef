# shellcheck shell=bash
# For scenarios that use the Python package, as `make test-build` has staged it.

PYTHON=${BML_PYTHON:-$(dirname "$BML_BIN")/venv/bin/python}
export PYTHONPATH=$BML_BIN/python PYTHONDONTWRITEBYTECODE=1

need_python_package() {
  need "$PYTHON"
  [[ -e $PYTHONPATH/bml/_native.abi3.so ]] || skip "the Python package is missing; \`make test\` builds it"
}
