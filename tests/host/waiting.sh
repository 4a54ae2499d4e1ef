#!/usr/bin/env bash
# Nothing waits for what can no longer come, and what may wait for ever says why.
# It mostly waits.
# shellcheck source=tests/habits.sh
source "$(dirname "$0")/../habits.sh"

# wait_for_anyone SIZE MILLISECONDS CODE VICTIM...: the other ranks close.
wait_for_anyone() {
  hold wait
  start_local_job "$1" ./habits wait_for_anyone "$2"
  reached wait
  kill_ranks "${@:4}"
  release wait
  await rank0
  expect_json rank0.out ". == [$3, $3]"
  wait
}

case_a_receive_from_anyone_fails_once_the_others_have_ended_and_one_has_died() {
  build_habits
  MEET=1 wait_for_anyone 2 60000 "$PEER_FAILED" 1
  MEET=1 wait_for_anyone 4 60000 "$PEER_FAILED" 2
  # It has never met any of these.
  wait_for_anyone 8 60000 "$PEER_FAILED" 1 2 3 4 5 6 7
}

case_a_receive_from_anyone_waits_on_if_nobody_failed_or_outsiders_may_send() {
  build_habits
  MEET=1 wait_for_anyone 4 3000 "$TIMED_OUT"
  MEET=1 GIVE_CARD=1 wait_for_anyone 2 3000 "$TIMED_OUT" 1
}

case_peeking_notices_the_death_of_a_peer_that_it_never_met() {
  local anyone
  build_habits
  for anyone in 0 1; do
    hold wait
    start_local_job 2 ./habits peek_until_it_fails $anyone
    reached wait
    kill_ranks 1
    release wait
    await rank0
    expect_json rank0.out ". == $PEER_FAILED"
  done
}

case_two_blocking_sends_that_wait_for_each_other_are_named() {
  local rank
  build_habits
  start_local_job 2 ./habits both_send_first
  for rank in 0 1; do
    eventually test -s rank$rank.err
    expect_text rank$rank.err "to rank $((1 - rank)) on .* a send of 70000 bytes with tag 42 still waits"
  done
  sleep 6
  expect_count 1 rank0.err .
  kill -KILL "${PID[rank0]}" "${PID[rank1]}"
}

case_an_event_loop_and_a_blocked_thread_let_each_other_sleep() {
  build_habits
  start_local_job 2 ./habits idle
  wait_job 0
  # Ten for its own timeout, and a few for each probe. Waking each other, they make many thousands.
  expect_json rank0.out '.rounds < 200'
}

run_cases "$@"
