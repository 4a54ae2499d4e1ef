#!/usr/bin/env bash
# With few descriptors, standbys give way to the first rail of each peer, and nobody is warned.
# It mostly waits.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"
# shellcheck source=tests/faults.sh
source "$TESTS/faults.sh"
# shellcheck source=tests/liveness.sh
source "$TESTS/liveness.sh"

TIME_LIMIT=60

# meet LIMIT TRANSPORTS HOST...
meet() {
  local rank
  build_liveness
  touch stay
  # The rank that serves the rendezvous needs more, and only until the job has started.
  JOB_SIZE=$(($# - 2))
  start_rank 0 $JOB_SIZE "$3" "$PWD/liveness" meet
  for ((rank = 1; rank < JOB_SIZE; rank++)); do
    start_rank $rank $JOB_SIZE "${*:rank+3:1}" prlimit --nofile="$1" "$PWD/liveness" meet
  done
  until_reported
  rm stay
  wait_job 0
  cat rank*.err >job.log
  expect_count 0 job.log .
  for ((rank = 0; rank < JOB_SIZE; rank++)); do
    expect_json "rank$rank.out" ".faults == 0 and (.rails | length) >= 15
      and ([.rails[].name | split(\":\")[0]] | unique) == $2"
  done
}

case_sixteen_ranks_meet_on_one_host() { meet 36 '["sm"]' - - - - - - - - - - - - - - - -; }

case_sixteen_ranks_meet_over_two_rails() {
  two_hosts 2
  export BML_MCA_btl=tcp BML_MCA_btl_tcp_if_include='rail*'
  meet 36 '["tcp"]' a b a b a b a b a b a b a b a b
}

case_a_standby_that_gave_way_returns_when_it_is_needed() {
  local rank open
  two_hosts 2
  start_stream --sizes 8
  for rank in rank0 rank1; do
    open=("/proc/${PID[$rank]}/fd"/*)
    prlimit --pid "${PID[$rank]}" --nofile=$((${#open[@]} + 4))
  done
  break_rail reset 1
  until_rank 0 '.rails["tcp:rail1"].state == "idle"'
  break_rail drop 0
  until_rank 0 '.failovers > 0'
  until_grown 1 '.rails["tcp:rail1"].bytes' 1000
  finish_stream
}

run_cases "$@"
