#!/usr/bin/env bash
# Launchers within launchers, and variables left over from another job.
# It mostly waits.
# The ranks expand the variables in their own scripts.
# shellcheck disable=SC2016
# shellcheck source=tests/launched.sh
source "$(dirname "$0")/../launched.sh"

# Far beyond a case's time limit, so passing shows that nobody waited for it.
export BML_MCA_bml_boot_timeout=3600s
MPIRUN=(mpirun.openmpi --allow-run-as-root --oversubscribe --bind-to none)

launchers() {
  need_hydra
  need "${MPIRUN[0]}"
}

case_leftovers_under_mpirun_are_an_error() {
  launchers
  LAUNCH=("${MPIRUN[@]}")
  expect_leftovers_refused
  expect_refused BML_RANK=1 BML_SIZE=2 BML_ROOT="$JOB_ROOT" BML_JOB_KEY=old "${LAUNCH[@]}" -n 2
}

case_leftovers_under_hydra_are_an_error() {
  launchers
  LAUNCH=("${HYDRA[@]}")
  expect_leftovers_refused
  # Only process 0 can see the mistake, and Hydra lets the other wait.
  expect_refused BML_RANK=1 BML_SIZE=2 BML_ROOT="$JOB_ROOT" BML_JOB_KEY=old \
    BML_MCA_bml_boot_timeout=1s "${LAUNCH[@]}" -n 2
}

case_bml_run_and_wrappers_work_under_mpirun() {
  launchers
  LAUNCH=("${MPIRUN[@]}")
  expect_inner_variables_to_count OMPI_COMM_WORLD_RANK
}

case_bml_run_and_wrappers_work_under_hydra() {
  launchers
  LAUNCH=("${HYDRA[@]}")
  expect_inner_variables_to_count PMI_RANK
}

case_the_inner_of_pmi_and_pmix_counts() {
  launchers
  expect_jobs 1 2 "${MPIRUN[@]}" -n 1 "${HYDRA[@]}" -n 2
  expect_jobs 1 2 "${HYDRA[@]}" -n 1 "${MPIRUN[@]}" -n 2
  expect_jobs 2 1 "${MPIRUN[@]}" -n 2 "${HYDRA[@]}" -n 1
}

case_an_unusable_inner_launcher_is_an_error() {
  launchers
  local torchrun='RANK=0 WORLD_SIZE=2 "$@" & RANK=1 WORLD_SIZE=2 "$@"; wait $!'
  expect_refused "${MPIRUN[@]}" -n 1 sh -c "$torchrun" -
  expect_refused "${HYDRA[@]}" -n 1 sh -c "$torchrun" -
  expect_refused "$BML" run -n 1 -- sh -c "$torchrun" -
}

case_what_leaves_each_rank_its_place_is_allowed() {
  launchers
  expect_jobs 1 2 "$BML" run -n 2 -- "${HYDRA[@]}" -n 1
  expect_jobs 1 2 "$BML" run -n 2 -- sh -c 'RANK=$BML_RANK WORLD_SIZE=2 "$@"' -
  expect_jobs 1 2 "$BML" run -n 1 -- "$BML" run -n 2 --
  expect_jobs 1 2 "$BML" run -n 1 -- env -u BML_RANK -u BML_SIZE "${MPIRUN[@]}" -n 2
  expect_jobs 2 1 BML_MCA_bml_boot_alone=1 BML_RANK=0 BML_SIZE=1 "${HYDRA[@]}" -n 2
}

run_cases "$@"
