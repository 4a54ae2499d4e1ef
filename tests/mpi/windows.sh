#!/usr/bin/env bash
# One-sided windows on each runtime, with no setting but those of `bml env`: our own program under
# faults, and a few of other projects' tests. extra/rma.sh has the rest of those.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"
# shellcheck source=tests/mpi-suites.sh
source "$TESTS/mpi-suites.sh"
TIME_LIMIT=300

case_open_mpi_4() { check_windows open_mpi_4; }
case_open_mpi_5() { check_windows open_mpi_5; }
case_mpich_4() { check_windows mpich_4; }
case_mpich_5() { check_windows mpich_5; }
case_intel() { check_windows intel; }

case_outside_tests_on_open_mpi_4() { check_a_few open_mpi_4; }
case_outside_tests_on_open_mpi_5() { check_a_few open_mpi_5; }
case_outside_tests_on_mpich_4() { check_a_few mpich_4; }
case_outside_tests_on_mpich_5() { check_a_few mpich_5; }
case_outside_tests_on_intel() { check_a_few intel; }

case_corners_on_open_mpi_4() { check_corners open_mpi_4; }
case_corners_on_threaded_open_mpi_4() { check_corners open_mpi_4 threaded swaps_among_sums; }
case_corners_on_open_mpi_5() { check_corners open_mpi_5; }
case_ring_graph_on_mpich_4() { check_ring_graph mpich_4; }
case_ring_graph_on_mpich_5() { check_ring_graph mpich_5; }

# rail0 dies for some rounds, and then both rails flap for some more.
check_windows() {
  alternating "$1"
  build windows
  spawn job "${LAUNCH[@]}" -n 4 ./windows
  play_rounds 2
  break_rail down 0
  play_rounds 3
  expect_text job.err 'tcp:rail0 failed \(.+\); traffic moved to tcp:rail1'
  mend_rail down 0
  start_flapping
  while_running job has_flapped job.err
  play_rounds 2
  stop_flapping
  end_ping_pong
  expect_flapped job.err
  # In a round, each rank puts 256 KiB to the other host three times, and gets as much. Open MPI
  # serves some gets from a neighbour of their target.
  expect_traffic job.err "map(select(.transport == \"tcp\")) | group_by(.rank) | map(map(.sent) | add)
    | ($(stat -c %s rounds) * 3 * 262144) as \$puts | length == 4 and min >= \$puts and add >= 8 * \$puts"
  (($(connections) <= 2 * LAUNCHER_CONNECTIONS)) || fail "the runtime went round bml, over rail2"

  # Windows that travel in messages need their owner to call MPI.
  [[ $1 != open_mpi_4 ]] || return 0
  run passive "${LAUNCH[@]}" -n 2 ./windows passive
  expect_count 1 passive.out '^reached while passive$'
  expect_carried passive.err 2 262144 tcp
}

check_a_few() {
  alternating "$1"
  need_mpich_tests
  need_mpi4py
  printf '%s\n' 'test1 2' 'test4 2' 'compare_and_swap 4' 'win_dynamic_acc 4' \
    'strided_putget_indexed'{,_shared}' 4' test_rma.TestRMAWorld.test{FetchAndOp,Accumulate} >list
  run_suite list 'test1 2'
}

# check_corners RUNTIME [threaded NAME...]
check_corners() {
  local name why wrong=()
  alternating "$1"
  build corners
  for name in persistent_row rows columns local_flush unchecked_locks operations swap_on_one_host early_free "${@:3}"; do
    why=$(launch 2 ./corners "$name" "${@:2:1}") || wrong+=("$name $why: $(grep -am1 -v '^bml: ' test.log || true)")
  done
  ((${#wrong[@]} == 0)) || fail "$(printf '\n%s' "${wrong[@]}")"
}

check_ring_graph() {
  alternating "$1"
  build ring-graph
  run job "${LAUNCH[@]}" -n 2 ./ring-graph
  expect_count 2 job.out '^0 of 200 graphs are wrong$'
  expect_carried job.err 2 1 tcp
}

if [[ ${1:-} != --inside ]]; then
  fetch_runtimes
  fetch_window_tests
fi
run_cases "$@"
