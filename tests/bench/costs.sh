#!/usr/bin/env bash
# What threads, waiting and backlogs cost. These set bml beside itself, or beside nothing.
# shellcheck source=tests/bench/common.bash
source "$(dirname "$0")/common.bash"
# shellcheck source=tests/lib.sh
source "$BENCH/../lib.sh"
export VERBOSE=1
TIME_LIMIT=900
MEASURE=$BML_BIN/measure

compete() {
  need_namespaces
  need "$BML" "$MEASURE"
  take_turns results "$@"
}

threads() { "$BML" run -n 2 -- "$BENCH/pinned" 4 "$MEASURE" threads "$@"; }
one_thread() { threads 1; }
sharing() { threads 4; }
one_each() { threads 4 --endpoint-each; }
case_four_threads() {
  ROUNDS=${ROUNDS:-15} compete one_thread one_each sharing
  print_ratios results one_each one_thread
  print_ratios results sharing one_thread
}

trickle() { "$BML" run -n 2 --bind "$@" -- "$MEASURE" trickle; }
sm() { trickle; }
tcp() { trickle --mca btl tcp,self; }
case_receiver_of_a_trickle() {
  ROUNDS=${ROUNDS:-5} compete sm tcp
  print_values results
}

# RANKS (200) on two hosts with two rails, for long enough that each probes every peer.
case_idle_ranks() {
  local ranks=${RANKS:-200} hosts=() rank
  two_hosts 2
  ulimit -Sn hard
  for ((rank = 0; rank < ranks; rank += 2)); do hosts+=(a b); done
  start_job "${hosts[@]}" -- "$MEASURE" idle $((ranks + 10))
  wait_job
  jq -c '. + {who: "each rank"}' rank*.out >results
  print_values results
  cat rank*.err
  rm rank*.out rank*.err
}

# MESSAGES sets how many each of the 8 senders sends.
backlog() { "$BML" run -n 9 -- "$MEASURE" backlog "${MESSAGES:-250000}"; }
case_memory_of_waiting_messages() {
  ROUNDS=${ROUNDS:-3} compete backlog
  print_values results
}

run_cases "$@"
