#!/usr/bin/env bash
# MPICH's mpiexec.hydra, through PMI-1.
# It mostly waits.
# shellcheck source=tests/launched.sh
source "$(dirname "$0")/../launched.sh"

hydra() {
  need_hydra
  LAUNCH=("${HYDRA[@]}")
}

case_exchanges() {
  hydra
  expect_exchanges pmi
  expect_no_text job.err .
}

case_fallback() {
  hydra
  check_with_fallback
}

case_a_death_or_an_abort_ends_the_job() {
  hydra
  expect_death_ends_the_job die
  expect_death_ends_the_job abort
  expect_text job.err 'told to abort'
}

case_a_rank_that_fails_and_lingers_ends_the_job() {
  hydra
  expect_death_ends_the_job linger
  expect_text job.err 'told to abort'
}

case_the_abort_carries_the_exit_status() {
  hydra
  run_expecting 7 job "${LAUNCH[@]}" -verbose -n 3 "$GATHER" 1 2 abort7@1
  expect_text job.out 'cmd=abort exitcode=7 message=bml:_told_to_abort'
}

case_a_stalled_rank_times_out() {
  hydra
  expect_stall_to_time_out 'not every rank arrived within bml_boot_timeout'
}

case_a_wrapper_that_closes_the_descriptor_is_an_error() {
  hydra
  # The shell keeps its own copy, as sudo does.
  # shellcheck disable=SC2016
  run_expecting failure job "${LAUNCH[@]}" -n 2 bash -c '"$0" 1 1 {PMI_FD}>&-; exit' "$GATHER"
  expect_text job.err 'must leave that descriptor open'
}

case_a_second_job_in_one_process_is_an_error() {
  hydra
  run_expecting failure job "${LAUNCH[@]}" -n 2 "$GATHER" 1 1 twice
  expect_text job.err 'only once'
}

case_pmi_on_a_port_is_an_error() {
  hydra
  run_expecting failure job "${LAUNCH[@]}" -pmi-port -n 2 "$GATHER" 1 1
  expect_text job.err 'without -pmi-port'
  expect_no_text job.out size
}

case_start_up_is_a_good_guest() {
  hydra
  expect_a_good_guest
}

run_cases "$@"
