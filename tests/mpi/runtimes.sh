#!/usr/bin/env bash
# MPICH 4, the newest MPICH and Open MPI 5, from conda-forge. extra/conda.sh has the longer cases.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"
# shellcheck source=tests/provider.sh
source "$TESTS/provider.sh"
# shellcheck source=tests/runtimes.sh
source "$TESTS/runtimes.sh"

case_mpich_4_survives_a_cut() {
  mpich "$MPICH4" 1
  survive_a_cut 2 tcp
}

case_mpich_survives_a_cut() {
  mpich "$MPICH" 1
  survive_a_cut 2 tcp
}

case_open_mpi_5_survives_a_cut() {
  open_mpi_5 1
  survive_a_cut 2 tcp
}

case_mpich_4_habits() {
  mpich "$MPICH4"
  check_habits sm
}

case_mpich_habits() {
  mpich "$MPICH" 1
  check_habits tcp
}

case_open_mpi_5_habits() {
  open_mpi_5
  check_habits sm exit_handler destructor
}

# More than the receiver stores, for longer than bml_close_timeout.
case_mpich_delivers_to_a_late_receiver() {
  limit_backlog
  mpich "$MPICH" 1
  build habits -lm
  habit late_receiver 3000 12
  expect_traffic job.err 'map(select(.rank == 1 and .transport == "tcp").received) | add >= 12000000'
  expect_text job.out '^received 3000$'
}

case_mpich_ends_the_job_if_messages_are_lost_at_the_end() {
  limit_backlog
  mpich "$MPICH"
  build habits -lm
  run_expecting failure job BML_MCA_bml_close_timeout=1s "${LAUNCH[@]}" -n 2 ./habits late_receiver 3000 5
  expect_text job.err '^bml: warning: .*never confirmed'
}

case_mpich_listens_for_a_peer_that_never_connects() {
  mpich "$MPICH"
  build habits -lm
  run job BML_MCA_bml_refusal_timeout=1s "${LAUNCH[@]}" -n 8 ./habits unmet 6 0
  expect_count 8 job.out '^done$'
  expect_traffic job.err 'map(select(.rank == 0).peer) | length > 0 and all(. != 3)'
  expect_quiet job.err
}

# The receive is all that there ever is between the two.
case_open_mpi_5_ends_the_job_if_a_peer_is_cut_off_from_the_start() {
  open_mpi_5 1
  need nft
  build habits -lm
  on b nft 'add table inet cut; add chain inet cut in { type filter hook input priority 0; };
    add rule inet cut in iifname { rail0, rail1 } drop'
  run_expecting failure job BML_MCA_bml_peer_timeout=3s "${LAUNCH[@]}" -n 2 ./habits unmet 600 600
  expect_text job.err '^bml: warning: .*bml_peer_timeout.*rail0.*rail1'
}

[[ ${1:-} == --inside ]] || fetch_runtimes
run_cases "$@"
