#!/usr/bin/env bash
# conda-forge's Open MPI 5 and MPICH, with libfabric 2, on the same provider binary.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../../lib.sh"
# shellcheck source=tests/provider.sh
source "$TESTS/provider.sh"
# shellcheck source=tests/runtimes.sh
source "$TESTS/runtimes.sh"
TIME_LIMIT=300

case_open_mpi_5_on_one_host() {
  open_mpi_5
  check_semantics sm
  expect_quiet job.err
}

case_open_mpi_5_across_hosts() {
  open_mpi_5 2
  check_semantics sm tcp
}

case_open_mpi_5_survives_a_cut() {
  open_mpi_5 2
  survive_a_cut 4 sm tcp
}

case_mpich_on_one_host() {
  mpich "$MPICH"
  check_semantics sm
  expect_quiet job.err
}

case_mpich_4_across_hosts() {
  mpich "$MPICH4" 2
  check_semantics sm tcp
}

case_mpich_across_hosts() {
  mpich "$MPICH" 2
  check_semantics sm tcp
}

case_mpich_survives_a_cut() {
  mpich "$MPICH" 2
  survive_a_cut 4 sm tcp
}

case_the_manual_under_libfabric_2() {
  use_runtime openmpi "$PEERS"
  MPICC=(cc)
  limit_backlog
  build manual -L "$PEERS/lib" "-Wl,-rpath,$PEERS/lib" -lfabric
  expect_text <(ldd manual) "$PEERS/lib/libfabric"
  run manual ./manual
  expect_count 20 manual.out '^ok '
  expect_carried manual.err 1 $((8 << 20)) sm
}

[[ ${1:-} == --inside ]] || fetch_runtimes
run_cases "$@"
