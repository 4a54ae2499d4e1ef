#!/usr/bin/env bash
# The BML_* rendezvous between real processes, with rank 0 serving.
# It mostly waits.
# shellcheck source=tests/launched.sh
source "$(dirname "$0")/../launched.sh"

case_a_lone_process_is_a_job_of_one() {
  run alone "$GATHER" 10 2
  expect_json alone.out '.launcher == "none" and .size == 1 and .local'
}

case_256_ranks_fit_in_1024_descriptors() {
  local hosts
  mapfile -t hosts < <(yes - | head -n 256)
  ulimit -n 1024
  start_job "${hosts[@]}" -- "$GATHER" 4 2
  wait_job
  expect_json rank0.out '.launcher == "rendezvous" and .size == 256 and .local'
}

case_too_few_descriptors_names_the_limit() {
  start_rank 0 1000 - prlimit --nofile=1024 "$GATHER" 1 1
  await rank0 failure
  expect_text rank0.err 'limit is 1024; raise .ulimit -n'
}

case_signals_neither_break_nor_prolong_a_wait() {
  start_job - - - -- "$GATHER" 50000 3 signals
  wait_job
  start_rank 1 2 - BML_MCA_bml_boot_timeout=500ms "$GATHER" 1 1 signals
  await rank1 failure
  expect_text rank1.err 'rank 0, which serves the rendezvous, did not answer .*refused'
}

case_programs_can_follow_each_other_on_one_port() {
  # shellcheck disable=SC2016
  start_job - - - -- sh -ec 'for _ in 1 2 3 4 5; do "$0" 10 2; done' "$GATHER"
  wait_job
  expect_count 5 rank0.out '"size": 3'
}

# The timeout is far beyond the case's limit, so passing shows that nobody waited for it.
case_a_rank_that_dies_is_named_at_once() {
  local victim rank
  for victim in 0 2; do
    start_job - - - -- BML_MCA_bml_boot_timeout=3600s "$GATHER" 10 2 "die@$victim"
    wait_job failure
    for rank in 1 $((2 - victim)); do expect_text "rank$rank.err" "rank $victim ended"; done
  done
}

case_an_abort_gives_its_reason_to_every_rank() {
  start_job - - - -- BML_MCA_bml_boot_timeout=3600s "$GATHER" 10 2 abort@0
  wait_job failure
  expect_text rank2.err 'rank 0 gave up during start-up: told to abort'
}

case_a_rank_that_never_arrives_is_named() {
  start_rank 1 3 - "$GATHER" 1 1
  start_rank 0 3 - BML_MCA_bml_boot_timeout=5s "$GATHER" 1 1
  await rank0 failure
  await rank1 failure
  expect_text rank0.err 'rank 2 did not arrive within bml_boot_timeout'
  expect_text rank1.err 'rank 2 did not arrive within bml_boot_timeout'
}

case_a_stopped_rank_0_is_named() {
  start_job - - -- BML_MCA_bml_boot_timeout=5s "$GATHER" 1 2 stop@0
  await rank1 failure
  expect_text rank1.err 'rank 0, which serves the rendezvous, did not answer'
}

case_start_up_is_a_good_guest() {
  build_start $((3 << 20))
  start_job - - -- BML_MCA_bml_progress_thread=0 ./start guest
  wait_job
}

case_a_forked_child_is_refused_and_the_job_goes_on() {
  start_job - - -- "$GATHER" 10 2 fork
  wait_job
}

# Each has sent more than a handshake, so it has been admitted.
both_have_joined() { ss -Htni "dport = :${JOB_ROOT#*:}" | grep -Ec 'bytes_acked:[0-9]{3}' | grep -qx 2; }

case_a_forked_child_does_not_hide_a_death() {
  need ss
  build_start 1
  start_rank 0 3 - BML_MCA_bml_boot_timeout=3600s ./start fork
  start_rank 1 3 - BML_MCA_bml_boot_timeout=3600s "$GATHER" 500 1
  eventually both_have_joined
  touch fork
  eventually test ! -e fork
  kill -KILL "${PID[rank0]}"
  await rank1 failure
  expect_text rank1.err 'rank 0 ended'
}

run_cases "$@"
