#!/usr/bin/env bash
# Closing, removing peers and releasing the device, through the whole library.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"
# shellcheck source=tests/rdma.sh
source "$TESTS/rdma.sh"

# Ranks 1 and 2 say goodbye, and rank 3 is killed.
case_a_goodbye_is_silent_and_a_death_is_not() {
  use_rdma
  start_ranks 4 "$EXERCISE" leave
  await rank3 137
  JOB_SIZE=3 end_ranks
  [[ $(head -n 2 rank0.err) == $'rank 1 has gone\nrank 2 has gone' ]] ||
    fail "a goodbye was logged"
  expect_no_text rank0.err 'openib[^ ]* failed'
  [[ ! -s rank1.err && ! -s rank2.err ]] || fail "a rank that closed logged something"
}

case_500_cycles_leave_every_count_flat() {
  use_rdma btl_openib_receive_queues=P,512,4:S,4096,16
  exercise 1 cycles 500
  expect_warnings
}

case_leaked_memory_does_not_block_teardown() {
  use_rdma btl_openib_warn_if_finalize_fail=true
  exercise 2 leak
  expect_warnings
  mca mpi_show_mpi_alloc_mem_leaks=-1 mpi_show_handle_leaks=true
  exercise 2 leak
  expect_warnings 'not freed at close: 10000'{1,2,3}' bytes' 'unfinished at close: a receive'
}

case_a_failed_dealloc_pd_warns_only_when_asked() {
  use_rdma bml_inject=openib:dealloc_pd
  RANK_PREFIX[1]=BML_MCA_btl_openib_warn_if_finalize_fail=true
  RANK_PREFIX[2]=BML_MCA_btl_openib_warn_on_finalize_fail=true
  check 3
  expect_carriers '"openib"'
  expect_warnings 'ibv_dealloc_pd: Device or resource busy'{,}
  expect_no_text rank0.err ibv_dealloc_pd
}

run_cases "$@"
