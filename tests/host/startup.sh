#!/usr/bin/env bash
# A job that cannot start ends promptly, and says why.
# It mostly waits.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"

# Far beyond a case's time limit, so passing shows that nobody waited for it.
export BML_MCA_bml_boot_timeout=3600s
ONLY_SM=(--mca btl 'sm,self' --mca bml_inject sm:add_procs@2)

case_every_separate_rank_names_the_unreachable_pairs() {
  local rank
  start_job - - - - -- "$BML" check "${ONLY_SM[@]}"
  wait_job 1
  for rank in 0 1 2 3; do
    expect_count 3 "rank$rank.err" '^  rank [0-3] .* and rank [0-3] '
    expect_text "rank$rank.err" 'rank 2: sm failed in add_procs'
  done
}

case_a_launched_job_names_them_once() {
  run_expecting 1 own "$BML" check -n 4 "${ONLY_SM[@]}"
  run_expecting 1 nested "$BML" run -n 4 "${ONLY_SM[@]}" -- "$BML" check
  for job in own nested; do
    expect_count 1 $job.err 'error: '
    expect_count 1 $job.err 'because rank 2: sm failed in add_procs'
    expect_no_text $job.out .
  done
}

case_a_bad_parameter_on_one_rank_is_status_2_on_all() {
  start_rank 0 2 - "$BML" check
  start_rank 1 2 - "$BML" check --mca btl_tcp_eager_limit banana
  await rank0 2
  await rank1 2
  expect_text rank0.err 'rank 1.*banana'
  run_expecting 2 job "$BML" check -n 4 --mca btl tpc
  expect_count 1 job.err 'did you mean tcp'
}

case_a_misspelt_name_is_one_warning_for_the_job() {
  run job "$BML" run -n 4 --mca btl_tcp_eagre_limit 1k -- "$BML" check --sizes 8
  expect_count 1 job.err .
  expect_text job.err 'warning: .*did you mean btl_tcp_eager_limit'
}

case_a_rank_that_never_arrives_is_named() {
  start_rank 1 3 - "$BML" check
  start_rank 0 3 - "$BML" check --mca bml_boot_timeout 5s
  await rank0 1
  await rank1 1
  expect_text rank0.err 'rank 2 did not arrive within bml_boot_timeout'
  expect_text rank1.err 'rank 2 did not arrive within bml_boot_timeout'
}

case_a_rank_that_dies_during_start_up_is_named() {
  start_rank 0 3 - "$BML" check
  start_rank 1 3 - "$BML" check
  start_rank 2 3 - "$BML_BIN/all-gather" 1 0
  await rank0 1
  await rank1 1
  expect_text rank0.err 'error: .*rank 2'
  expect_text rank1.err 'error: .*rank 2'
}

case_a_launched_rank_that_hangs_is_named_once() {
  # shellcheck disable=SC2016
  run_expecting 1 job "$BML" run -n 4 --mca bml_boot_timeout 5s -- \
    sh -c '[ $BML_RANK = 3 ] && exec sleep 1000; exec "$BML" check'
  expect_count 1 job.err .
  expect_text job.err 'rank 3 did not arrive'
}

case_a_launched_rank_that_leaves_early_is_named_at_once() {
  # shellcheck disable=SC2016
  run_expecting 1 job "$BML" run -n 4 -- sh -c '[ $BML_RANK = 3 ] || exec "$BML" check'
  expect_count 1 job.err .
  expect_text job.err 'rank 3 .*exit status 0'
}

case_a_broken_loopback_is_named_at_once() {
  need_namespaces
  add_host a
  # A default route takes in silence what loopback would have carried.
  ip -n a link add out up type veth peer name sink
  ip -n a link set sink up
  ip -n a address add 198.18.0.1/24 dev out
  ip -n a route add default via 198.18.0.2

  ip -n a address delete 127.0.0.1/8 dev lo
  run_expecting 1 job --on a "$BML" check -n 2
  expect_count 1 job.err 'lo lacks the address 127.0.0.1; run .ip address add'

  ip -n a address add 127.0.0.1/8 dev lo
  ip -n a link set lo down
  run_expecting 1 job --on a "$BML" check -n 2
  expect_count 1 job.err 'lo is down; run .ip link set lo up'
  for JOB_ROOT in 127.0.0.1:7400 '[::1]:7400' 198.18.0.1:7400 testhost:7400; do
    start_job a a -- "$BML" check
    wait_job 1
    expect_text rank0.err 'lo is down'
    expect_text rank1.err 'lo is down'
  done
  run alone --on a "$BML" check

  unshare --net "$BML" check -n 2 2>fresh.err && fail "a job ran with no loopback"
  expect_count 1 fresh.err 'lo is down'
}

run_cases "$@"
