#!/usr/bin/env bash
# bml leaves the program that hosts it as it was, under traffic and through a failover.
# It mostly waits.
# shellcheck source=tests/habits.sh
source "$(dirname "$0")/../habits.sh"

# exchange HOST HOST [VARIABLE=VALUE...]: a rail of rank 1's is reset on the way.
exchange() {
  local transport=tcp start
  [[ $1 != "$2" ]] || transport=sm
  # On a busy machine the reset can be over before the rails have connected. It then comes later.
  for start in 1 3 9; do
    start_job "$1" "$2" -- "BML_MCA_bml_inject=$transport:reset@1+${start}s..$((start * 1300))ms" "${@:3}" \
      ./habits leave_all_as_it_was $((start * 80))
    wait_job 0
    jq -s . rank?.json >job.json
    expect_json job.json 'length == 2 and all(.handled == 0 and .blocks == 0 and .exceptions == 0)'
    case $transport in
      sm) [[ $(jq .failovers rank1.json) == 0 ]] || return 0 ;;
      # With CHATTER there is no standard error to tell.
      tcp) [[ $* != *CHATTER* ]] && ! grep -q 'tcp:rail. failed' rank1.err || return 0 ;;
    esac
  done
  fail "no reset met a connection"
}

case_no_floating_point_exception_is_raised_and_errno_is_kept() {
  build_habits
  two_hosts 3
  exchange a b TRAP=1
  expect_text rank1.err 'tcp:rail. failed'
  exchange a a TRAP=1
  expect_json rank1.json '.failovers > 0'
}

case_any_amount_of_thread_local_data_works() {
  local bytes
  for bytes in 2090000 3276800 $((64 << 20)); do
    build_habits -DTHREAD_LOCAL="$bytes"
    exchange - - IGNORE_ERRNO=1
    expect_json rank1.json '.failovers > 0'
  done
}

case_closed_standard_streams_stay_closed() {
  build_habits
  two_hosts 2
  exchange a b CHATTER=1 IGNORE_ERRNO=1
  expect_json job.json 'all(.standard == 0)'
  exchange a a CHATTER=1 IGNORE_ERRNO=1
  expect_json job.json 'all(.standard == 0) and .[1].failovers > 0'
}

case_a_warning_to_a_pipe_that_nobody_reads_kills_nobody() {
  build_habits
  mkfifo unread
  # shellcheck disable=SC2016
  exchange - - IGNORE_ERRNO=1 bash -c 'exec 3<>unread 2>unread 3<&- && exec "$@"' -
  expect_json rank1.json '.failovers > 0'
}

case_a_forked_child_is_refused_and_harms_nothing() {
  build_habits
  for BML_MCA_btl in sm tcp; do
    export BML_MCA_btl
    start_local_job 2 ./habits child_calls
    wait_job 0
    expect_json rank0.out "length == 5 and all(. == $CLOSED)"
    expect_json rank1.out '. == "parent"'
  done
}

case_a_rust_program_without_a_subscriber_prints_warnings() {
  export BML_MCA_bml_inject=sm:reset@1+1s
  start_local_job 2 "$BML_BIN/plain" drop 2
  wait_job 0
  cat rank?.err >job.log
  expect_text job.log '^bml: warning: .*sm:memory failed .*traffic moved to tcp:lo'
  start_local_job 2 BML_MCA_btl_base_verbose=none "$BML_BIN/plain" drop 2
  wait_job 0
  cat rank?.err >job.log
  expect_no_text job.log .
}

case_a_host_that_vanishes_is_noticed_by_a_receive_from_anyone() {
  build_habits
  two_hosts 2
  hold wait
  start_job a b -- BML_MCA_bml_peer_timeout=4s ./habits watch_events
  reached wait
  release wait
  sleep 5
  [[ ! -s rank0.out ]] || fail "a live peer was given up"
  break_rail drop 0
  break_rail drop 1
  await rank0
  expect_json rank0.out '. == {kind: 5, peer: 1}'
  expect_text rank0.err 'rank 1 on b made no progress for 4s'
  kill_ranks 1
}

run_cases "$@"
