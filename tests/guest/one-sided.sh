#!/usr/bin/env bash
# Puts, gets and atomics over RDMA. Long ones are read on Soft-RoCE, and sent in frames on Soft-iWARP.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"
# shellcheck source=tests/rdma.sh
source "$TESTS/rdma.sh"
# shellcheck source=tests/one-sided.sh
source "$TESTS/one-sided.sh"
TIME_LIMIT=480

case_long_puts_and_gets_are_read_where_the_device_allows() {
  use_rdma
  exercise 2 region-reads
  expect_warnings
}

case_revoking_is_a_fence_and_costs_no_rail() {
  use_rdma
  exercise 2 revoke
  expect_warnings
}

case_revoking_does_not_wait_for_a_stopped_origin() {
  use_rdma bml_suspect_timeout=2s bml_failback_delay=10ms
  exercise 2 revoke-stopped
}

# set_link up|down. Soft-RoCE never connects again once its interface has been set down.
set_link() {
  case $RDMA_DRIVER:$1 in
    rxe:up) ip link set d0 carrier on ;;
    rxe:down) ip link set d0 carrier off ;;
    *) ip link set d0 "$1" ;;
  esac
}

case_a_counter_and_a_lock_move_to_tcp_and_back() {
  local rdma=openib:${RDMA_DRIVER}0:1 reads=false
  [[ $RDMA_DRIVER != rxe ]] || reads=true
  use_rdma btl_tcp_if_include=lo bml_failback_delay=10ms
  # The ranks would otherwise leave this script little of the processor.
  start_ranks 3 nice "$ONE_SIDED" --sizes 5000,270k --window 4 --period 200
  until_carried "$rdma" 1 2
  cat rank[12].json >before.out
  set_link down
  until_carried tcp:lo 1 2
  set_link up
  until_carried "$rdma" 1 2
  touch stop
  end_ranks
  expect_job "moved(\"$rdma\"; \"tcp:lo\") and all((.rails[\"$rdma\"].read > 0) == $reads)"
  # The target kept writing to the bytes of each transfer, which must not look like damage.
  expect_json before.out --slurp 'all(.events == [] and .rails["tcp:lo"].bytes == 0)'
  expect_no_text job.log altered
}

run_cases "$@"
