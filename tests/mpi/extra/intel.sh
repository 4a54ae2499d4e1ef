#!/usr/bin/env bash
# Intel MPI, from its runtime package on PyPI. That has no compiler wrapper, but MPICH 4's ABI.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../../lib.sh"
# shellcheck source=tests/provider.sh
source "$TESTS/provider.sh"
# shellcheck source=tests/runtimes.sh
source "$TESTS/runtimes.sh"
TIME_LIMIT=300

case_habits() {
  intel
  check_habits sm
}

case_across_hosts() {
  intel 2
  check_semantics sm tcp
}

case_survives_a_cut() {
  intel 1
  survive_a_cut 2 tcp
}

if [[ ${1:-} != --inside ]]; then
  fetch_runtimes
  fetch_intel
fi
run_cases "$@"
