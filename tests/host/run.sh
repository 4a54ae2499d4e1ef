#!/usr/bin/env bash
# `bml run`: what ranks are given, and how a job ends.
# It mostly waits.
# The ranks expand the variables in their own scripts.
# shellcheck disable=SC2016
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"

# A rank with a child, and a grandchild that has left its parent and its session.
write_family() {
  cat >family <<'EOF'
sleep 1000 & echo $! >>pids
(setsid sleep 1000 & echo $! >>pids)
echo $$ >>pids
eval "${1:-wait}"
EOF
  : >pids
}

has_lines() { [[ -e $2 && $(wc -l <"$2") -ge $1 ]]; }

all_are_gone() {
  local pid
  while read -r pid; do
    [[ ! -e /proc/$pid ]] || grep -q '^State:.Z' "/proc/$pid/status" || return 1
  done <pids
}

case_the_example_greets_round_a_ring() {
  need "$BML_BIN/examples/hello"
  run hello "$BML" run -n 3 -- "$BML_BIN/examples/hello"
  expect_count 3 hello.out 'got: hello'
  expect_text hello.out '^rank 0 of 3 got: hello from rank 2$'
  expect_no_text hello.err .
}

case_256_ranks_start_under_a_low_descriptor_limit() {
  ulimit -Sn 64
  run job "$BML" run -n 256 -- "$BML_BIN/all-gather" 4 1
  expect_json job.out '.size == 256 and .local'
}

case_only_rank_0_reads_the_input() {
  echo words | "$BML" run -n 3 sh -c 'echo "$BML_RANK:$(cat)"' | sort >out
  [[ $(xargs <out) == '0:words 1: 2:' ]] || fail "the ranks read: $(<out)"
}

case_keep_going_lets_a_farm_outlive_a_worker() {
  need "$BML_BIN/examples/farm"
  spawn job "$BML" run -n 4 --keep-going -- sh -c 'echo $$ >pid$BML_RANK; exec "$0" 1500' "$BML_BIN/examples/farm"
  eventually grep -q '^about 1450 batches' job.out
  kill -KILL "$(<pid2)"
  await job 1
  expect_text job.out 'below 75000000 add up to 2812499962500000$'
  expect_text job.out '^rank 2: peer_failed'
  expect_text job.err '^bml: warning: rank 2 on .* was killed by .*SIGKILL.*; 3 still running$'
  expect_text job.err '1 of 4 ranks failed, rank 2 first$'
}

case_a_failing_rank_is_named_once_and_ends_the_rest() {
  run_expecting 1 job "$BML" run -n 4 -- sh -c '[ $BML_RANK = 2 ] && exit 7; exec sleep 1000'
  expect_count 1 job.err .
  expect_text job.err 'rank 2 on .* failed with exit status 7'
  run_expecting 1 job "$BML" run -n 4 -- sh -c '[ $BML_RANK = 1 ] && kill -KILL $$; exec sleep 1000'
  expect_text job.err 'rank 1 on .* was killed by .*SIGKILL'
}

case_a_rank_that_ends_well_does_not_end_the_job() {
  run job "$BML" run -n 2 -- sh -c '[ $BML_RANK = 0 ] || { sleep 0.5; echo late; }'
  expect_text job.out late
}

case_bad_usage_is_status_2_and_starts_nothing() {
  run_expecting 2 missing "$BML" run -n 3 -- ./absent
  expect_count 1 missing.err 'cannot start ./absent'
  run_expecting 2 zero "$BML" run -n 0 -- touch started
  run_expecting 2 value "$BML" run -n 3 --mca btl_tcp_eager_limit banana -- touch started
  expect_count 1 value.err banana
  [[ ! -e started ]] || fail "a rank started"
}

case_signals_reach_every_rank() {
  spawn job "$BML" run -n 3 --grace 100s -- sh -c 'trap "echo >>usr1" USR1; trap "echo >>term; exit" TERM
    echo >>ready; while :; do sleep 0.05; done'
  eventually has_lines 3 ready
  kill -USR1 "${PID[job]}"
  eventually has_lines 3 usr1
  kill -TERM "${PID[job]}"
  await job
  has_lines 3 term || fail "a rank missed SIGTERM"
}

case_a_terminal_interrupt_reaches_each_rank_once() {
  need script
  cat >rank <<'EOF'
trap 'echo >>interrupts' INT
echo >>ready
until [ -e finish ]; do sleep 0.05; done
EOF
  {
    eventually has_lines 2 ready
    printf '\003'
    eventually has_lines 2 interrupts
    sleep 0.5
    touch finish
  } | env --default-signal=INT script -qec "exec '$BML' run -n 2 --grace 100s sh rank" /dev/null >/dev/null
  expect_count 2 interrupts ''
}

case_a_rank_that_ignores_the_signal_is_killed() {
  spawn job "$BML" run -n 2 --grace 200ms -- sh -c 'trap "" INT; echo $$ >>pids; exec sleep 1000'
  eventually has_lines 2 pids
  kill -INT "${PID[job]}"
  await job 1
  expect_text job.err 'SIGINT.*rank 0 was still running'
  all_are_gone || fail "a rank survived"
}

case_nothing_outlives_a_job_that_ends() {
  write_family
  run job "$BML" run -n 2 --grace 200ms -- sh family 'exit 0'
  expect_count 1 job.err 'warning: killing the processes that the ranks left running'
  has_lines 6 pids || fail "the ranks started nothing"
  all_are_gone || fail "a descendant survived"
}

case_what_a_rank_leaves_behind_may_finish() {
  run job "$BML" run -n 2 --grace 100s -- bash -c 'echo result > >(sleep 0.5; cat >>results)'
  expect_count 2 results result
  expect_no_text job.err .
}

case_nothing_outlives_a_killed_launcher() {
  local victim
  for victim in command group supervisor; do
    write_family
    spawn job setsid "$BML" run -n 2 -- sh family
    eventually has_lines 6 pids
    case $victim in
      command) kill -KILL "${PID[job]}" ;;
      group)
        eventually supervisor_has_left_the_group
        kill -KILL -- "-${PID[job]}"
        ;;
      supervisor) kill -KILL "$(supervisor)" ;;
    esac
    await job failure
    eventually all_are_gone
  done
}

supervisor() { grep -lx "PPid:.${PID[job]}" /proc/[0-9]*/status 2>/dev/null | cut -d/ -f3 || true; }
supervisor_has_left_the_group() { [[ $(cut -d' ' -f5 "/proc/$(supervisor)/stat") != "${PID[job]}" ]]; }

case_bind_gives_each_rank_one_processor() {
  run job "$BML" run -n 2 --bind -- grep Cpus_allowed_list /proc/self/status
  expect_count 2 job.out ':.[0-9]+$'
  (($(nproc) < 2)) || [[ $(sort -u job.out | wc -l) == 2 ]] || fail "two ranks share a processor"
}

case_parameters_reach_the_ranks_with_their_precedence() {
  mkdir -p config/bml
  printf 'btl_tcp_latency = 1\nbtl_tcp_bandwidth = 1\n' >config/bml/mca-params.conf
  printf 'btl_tcp_bandwidth = 2\nbtl_tcp_exclusivity = 2\nbtl_tcp_sndbuf = 2\n' >tune.conf
  run job XDG_CONFIG_HOME="$PWD/config" BML_MCA_btl_tcp_exclusivity=3 BML_MCA_btl_tcp_if_exclude=lo \
    "$BML" run -n 1 --tune tune.conf --mca btl_tcp_sndbuf 4k --mca btl_tcp_if_include lo -- \
    sh -c 'cd / && "$BML" info --json'
  expect_json job.out '.params | INDEX(.name) | (.btl_tcp_bandwidth.source | endswith("/tune.conf:1")) and
    [.btl_tcp_latency, .btl_tcp_bandwidth, .btl_tcp_exclusivity, .btl_tcp_sndbuf, .btl_tcp_if_include
      | .value] == [1, 2, 3, 4096, "lo"]'
}

run_cases "$@"
