#!/usr/bin/env bash
# Every way for a program to end delivers what it sent, or says that it could not.
# It mostly waits.
# shellcheck source=tests/habits.sh
source "$(dirname "$0")/../habits.sh"

# expect_received COUNT CODE: what rank 1 got, and how its next receive failed.
expect_received() { expect_json rank1.out ". == {received: $1, end: $2}"; }

case_sends_survive_every_orderly_end() {
  local way count
  build_habits
  for BML_MCA_btl in sm tcp; do
    export BML_MCA_btl
    for way in by_return by_exit by_quick_exit by_another_thread in_an_exit_handler; do
      for count in 1 100; do
        start_local_job 2 ./habits $way $count
        wait_job 0
        expect_received $count "$PEER_CLOSED"
        cat rank?.err >job.log
        expect_no_text job.log .
      done
    done
  done
}

# The receiver is waiting for them, or comes only after the sender has gone.
case_a_short_burst_survives_a_bare_exit() {
  local count late
  build_habits
  for BML_MCA_btl in sm tcp; do
    export BML_MCA_btl
    for count in 1 2 8; do
      for late in false true; do
        hold send
        ! $late || hold receive
        start_local_job 2 ./habits by_bare_exit $count
        reached send
        release send
        await rank0
        ! $late || { reached receive 1 && release receive; }
        await rank1
        expect_json rank1.out ".received == $count"
      done
    done
  done
}

case_threads_may_exit_or_be_cancelled() {
  local way
  build_habits
  for way in by_the_last_thread after_cancelling_a_thread; do
    start_local_job 2 ./habits $way 100
    wait_job 0
    expect_received 100 "$PEER_CLOSED"
  done
}

# With the second signal, the handler closes the endpoint itself.
case_a_signal_handler_may_exit_from_a_blocked_call() {
  local signal
  build_habits
  for signal in USR1 USR2; do
    hold receive
    start_local_job 2 ./habits by_signal_handler 100
    reached asleep 0
    reached receive 1
    kill -STOP "${PID[rank1]}"
    sleep 0.5
    eventually grep -q poll "/proc/${PID[rank0]}/wchan"
    kill -$signal "${PID[rank0]}"
    sleep 0.3
    kill -CONT "${PID[rank1]}"
    await rank0
    release receive
    await rank1
    expect_received 100 "$PEER_CLOSED"
    rm rank0.asleep
  done
}

case_a_library_that_was_unloaded_still_delivers() {
  build_habits
  cc -Wall -Wextra -Werror -I"$REPO/bml-ffi/include" "$TESTS/c/plugin_host.c" -o host -ldl
  start_rank 0 2 - ./host "$BML_BIN/libbml_ffi.so"
  start_rank 1 2 - ./habits by_return
  await rank0
  await rank1
  expect_received 100 "$PEER_CLOSED"
}

case_exit_waits_for_a_stopped_receiver_and_says_so() {
  build_habits
  hold send
  start_local_job 2 ./habits by_exit 100
  reached send 0
  kill -STOP "${PID[rank1]}"
  release send
  eventually grep -q 'closing waits for it to take the messages' rank0.err
  kill -CONT "${PID[rank1]}"
  wait_job 0
  expect_received 100 "$PEER_CLOSED"
}

case_exit_says_what_it_could_not_deliver() {
  build_habits
  hold send
  start_local_job 2 ./habits by_exit 100
  reached send 0
  kill_ranks 1
  release send
  await rank0
  expect_text rank0.err 'at exit, some messages were never confirmed: rank 1 '

  hold receive
  start_local_job 2 ./habits with_a_send_unfinished 100
  await rank0
  release receive
  await rank1
  expect_text rank0.err 'at exit, .*rank 1 .*sends were unfinished'
  expect_received 100 "$PEER_CLOSED"

  start_local_job 2 ./habits with_a_failure_unseen
  wait_job 0
  expect_text rank0.err 'at exit, some messages were never confirmed: rank 1 '
}

case_a_failed_program_delivers_but_waits_only_briefly() {
  build_habits
  start_local_job 2 ./habits by_failure 100
  await rank0 3
  await rank1
  expect_received 100 "$PEER_FAILED"

  hold send
  start_local_job 2 ./habits by_failure 100
  reached send 0
  kill -STOP "${PID[rank1]}"
  release send
  await rank0 3
  expect_text rank0.err 'at exit, .*all that a failed program waits'
  kill_ranks 1
}

case_a_rust_job_waits_for_a_receiver_that_computes() {
  start_local_job 2 "$BML_BIN/plain" drop 11
  wait_job 0
  expect_count 1 rank0.err .
  expect_text rank0.err '^bml: warning: .*closing waits for it'
  start_local_job 2 "$BML_BIN/plain" exit 1
  wait_job 0
}

case_a_rust_panic_is_a_failure_to_the_peers() {
  start_local_job 2 "$BML_BIN/plain" panic 3
  wait_job failure
  expect_text rank1.err '^Error: rank 0 .*has panicked'
}

case_a_loss_fails_every_flush_and_the_close() {
  build_habits
  hold send flush
  start_local_job 2 ./habits flush_twice
  reached send
  kill -STOP "${PID[rank1]}"
  release send
  reached flush 0
  kill_ranks 1
  release flush
  await rank0
  expect_json rank0.out ". == [$UNCONFIRMED, $UNCONFIRMED, $UNCONFIRMED]"
}

run_cases "$@"
