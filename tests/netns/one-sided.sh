#!/usr/bin/env bash
# Puts, gets and atomics each take effect once while rails fail, and their target only computes.
# It mostly waits.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"
# shellcheck source=tests/faults.sh
source "$TESTS/faults.sh"
# shellcheck source=tests/networks.sh
source "$TESTS/networks.sh"
# shellcheck source=tests/one-sided.sh
source "$TESTS/one-sided.sh"

# start RAILS [OPTION...]: ranks 1 and 2 work on the target from the other host.
start() {
  need jq nft "$ONE_SIDED"
  two_hosts "$1"
  start_job a b b -- "$ONE_SIDED" "${@:2}"
  until_rail active "tcp:rail$(($1 - 1))" 1 2
  until_carried tcp:rail0 1 2
}

# each_rail_in_turn FAULT JQ_CONDITION [OPTION...]
each_rail_in_turn() {
  local rail
  start 2 "${@:3}"
  for rail in 0 1; do
    break_rail "$1" $rail
    until_rail inactive "tcp:rail$rail" 1 2
    until_carried "tcp:rail$((1 - rail))" 1 2
    # What was held up in it now wakes up, behind newer puts.
    mend_rail "$1" $rail
    until_rail active "tcp:rail$rail" 1 2
  done
  finish_one_sided "moved(\"tcp:rail0\"; \"tcp:rail1\") and moved(\"tcp:rail1\"; \"tcp:rail0\") and $2"
}

case_links_go_down() { each_rail_in_turn down true; }
case_rails_drop_everything() { each_rail_in_turn drop true; }

# Requests arrive and are carried out, but their answers are lost. The old values must come again.
case_only_the_answers_are_dropped() { each_rail_in_turn oneway '.[0].replayed > 0' --sizes 100,5000; }

# Traffic sets these off, so each loses a request, an answer or part of a long transfer.
case_the_only_rail_is_reset_again_and_again() {
  local host
  start 1 --sizes 100,300k
  for host in a b; do
    filter $host 0 'iifname rail0 tcp flags & psh == psh numgen random mod 20 0 \
      limit rate 10/second burst 1 packets counter reject with tcp reset' ''
  done
  until_rank 1 '.replayed > 40'
  until_carried tcp:rail0 1 2
  for host in a b; do
    expect_dropped $host 0
    on $host nft delete table inet fault0
  done
  finish_one_sided true
  cat rank?.err >job.log
  expect_text job.log 'tcp:rail0 failed \(.*reset by peer'
}

# altered_at HOST OFFSET MATCH: the puts and requests arrive at a, and the gets and answers at b.
altered_at() {
  start 2
  alter "$1" "$2" "iifname rail0 $3"
  until_rank 1 '.failovers > 0'
  until_rank 2 '.failovers > 0'
  until_carried tcp:rail1 1 2
  finish_one_sided 'moved("tcp:rail0"; "tcp:rail1")'
  expect_altered "$1"
  cat rank?.err >job.log
  expect_text job.log 'tcp:rail0 failed \(.*was altered on the way'
  expect_no_text job.log 'tcp:rail1 failed .*altered'
}

case_puts_are_altered() { altered_at a 3000 'meta length > 4000'; }
case_gets_are_altered() { altered_at b 3000 'meta length > 4000'; }
case_atomics_are_altered() { altered_at a 50 'meta length 110-1000'; }

run_cases "$@"
