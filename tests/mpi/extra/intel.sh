#!/usr/bin/env bash
# Intel MPI, from its runtime package on PyPI. That has no compiler wrapper, but MPICH 4's ABI.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../../lib.sh"
# shellcheck source=tests/mpi-suites.sh
source "$TESTS/mpi-suites.sh"
TIME_LIMIT=300
TIME_LIMITS=([mpich_tests]=3600 [mpi4py]=3600)

case_habits() {
  intel
  # By default it keeps the messages within a host to itself.
  export I_MPI_FABRICS=ofi
  check_habits sm
}

case_across_hosts() {
  intel 2
  check_semantics tcp
}

case_survives_a_cut() {
  intel 1
  survive_a_cut 2 tcp
}

case_mpich_tests() { check_mpich_tests intel; }
case_mpi4py() { check_mpi4py intel; }

if [[ ${1:-} != --inside ]]; then
  fetch_runtimes
  fetch_window_tests
fi
run_cases "$@"
