#!/usr/bin/env bash
# MPICH's test/mpi/rma and mpi4py's tests of windows, on each runtime, while the rails flap.
# The head of tests/suites.sh says how to pick tests and a provider.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../../lib.sh"
# shellcheck source=tests/mpi-suites.sh
source "$TESTS/mpi-suites.sh"
TIME_LIMIT=3600

case_mpich_tests_on_open_mpi_4() { check_mpich_tests open_mpi_4; }
case_mpich_tests_on_threaded_open_mpi_4() { THREADED=yes check_mpich_tests open_mpi_4; }
case_mpich_tests_on_open_mpi_5() { check_mpich_tests open_mpi_5; }
case_mpich_tests_on_mpich_4() { check_mpich_tests mpich_4; }
case_mpich_tests_on_mpich_5() { check_mpich_tests mpich_5; }

case_mpi4py_on_open_mpi_4() { check_mpi4py open_mpi_4; }
case_mpi4py_on_threaded_open_mpi_4() { THREADED=yes check_mpi4py open_mpi_4; }
case_mpi4py_on_open_mpi_5() { check_mpi4py open_mpi_5; }
case_mpi4py_on_mpich_4() { check_mpi4py mpich_4; }
case_mpi4py_on_mpich_5() { check_mpi4py mpich_5; }

if [[ ${1:-} != --inside ]]; then
  fetch_runtimes
  fetch_mpich_tests
  fetch_mpi4py
fi
run_cases "$@"
