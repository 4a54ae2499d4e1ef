#!/usr/bin/env bash
# Registered memory and large messages, through the whole library.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"
# shellcheck source=tests/rdma.sh
source "$TESTS/rdma.sh"

case_large_messages_are_read_from_just_their_memory() {
  use_rdma btl_openib_cache_size=0
  exercise 2 reads
  expect_warnings
}

case_new_pages_at_an_old_address_are_the_ones_sent() {
  use_rdma
  exercise 2 remap
  expect_warnings
}

case_the_cache_knows_every_change_of_pages() {
  use_rdma
  exercise 2 cache-changes
  expect_warnings
}

# Such a rank cannot see page frames.
NO_ADMIN='setpriv --bounding-set -sys_admin --inh-caps -sys_admin'

case_without_page_frames_there_is_a_cache_only_on_request() {
  use_rdma
  RANK_PREFIX=("$NO_ADMIN" "BML_MCA_btl_base_verbose=info $NO_ADMIN")
  exercise 2 cache-absent
  expect_count 1 job.log 'keeps no registration cache: .*btl_openib_cache_unverified'
  expect_no_text job.log warning
  mca btl_openib_cache_unverified=1
  RANK_PREFIX[1]=$NO_ADMIN
  exercise 2 cache-changes --reported
  expect_warnings
}

case_the_cache_keeps_within_the_limit_on_locked_memory() {
  use_rdma
  RANK_PREFIX=("${UNPRIVILEGED[*]}" "${UNPRIVILEGED[*]}")
  exercise 2 cache-bounded
  expect_warnings
}

case_a_revoked_region_leaves_the_cache() {
  use_rdma
  exercise 2 cache-region
  expect_warnings
}

is_withdrawn() { rdma --json resource show mr | jq -e "all(.mrlen != $(<exiting))" >/dev/null; }

case_an_unfinished_send_leaves_the_cache_at_exit() {
  use_rdma bml_suspect_timeout=60s bml_peer_timeout=120s
  RANK_PREFIX[1]=BML_MCA_bml_progress_thread=0
  start_ranks 2 "$EXERCISE" cache-exit
  eventually test -s exiting
  eventually is_withdrawn
  kill -0 "${PID[rank0]}" || fail "the registration lasted as long as its process"
  touch go
  end_ranks
  expect_text rank0.err 'exited while their sends were unfinished'
}

case_a_fork_mid_transfer_harms_nothing() {
  use_rdma
  exercise 2 fork
  expect_warnings
}

case_messages_are_copied_while_registration_has_run_out() {
  use_rdma btl_openib_cache_size=0
  RANK_PREFIX[0]=${UNPRIVILEGED[*]}
  exercise 2 run-out
  expect_warnings 'could not register memory .*ulimit -l. is 64 KiB.*copying'
}

case_futures_receive_long_messages_into_new_vectors() {
  use_rdma
  need "$BML_BIN/examples/farm"
  run job BML_MCA_bml_show_traffic=true "$BML" run -n 2 --mca btl openib,self "$BML_BIN/examples/farm" 10
  expect_text job.out 'below 500000 add up to 124999750000$'
  expect_text job.err 'rank 1 .*: openib:\S+ sent [0-9]+ bytes, received [0-9]{7}$'
}

run_cases "$@"
