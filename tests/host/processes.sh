#!/usr/bin/env bash
# What applications and their surroundings do to a process, on each transport that needs no device.
# shellcheck source=tests/steps.sh
source "$(dirname "$0")/../steps.sh"

# Far below what the floods and the lengths in these cases would take if they were believed.
CAPPED=(prlimit --data=$((128 << 20)))

on_each_transport() {
  for BML_MCA_btl in sm tcp; do
    export BML_MCA_btl
    "$@"
  done
}

finish_on_the_transport() {
  finish_quietly
  expect_carriers "$(rail_of "$BML_MCA_btl")"
}

share_one_core() {
  local core
  core=$(awk '$1 == "Cpus_allowed_list:" { print $2 + 0 }' /proc/self/status)
  start_local_job 8 taskset -c "$core" "$RANK" idle
  finish_on_the_transport
  jq -c 'map(.cpu_ms_a_lap), map(.idle_share) | max' job.json
  # A rank that spun until it was preempted would use a time slice for each lap.
  expect_json job.json 'all(.cpu_ms_a_lap < 2 and .idle_share < 0.02)'
}
case_eight_ranks_share_one_core_and_rest_when_idle() { on_each_transport share_one_core; }

cpu_ticks() { awk '{ print $14 + $15 }' "/proc/${PID[$1]}/stat"; }

# limit_descriptors NAME COUNT
limit_descriptors() { prlimit --pid "${PID[$1]}" --nofile="$2:"; }

lack_descriptors_for_a_while() {
  hold start
  start_local_job 2 "$RANK" exchange
  reached start
  limit_descriptors rank1 3
  release start
  eventually grep -q 'accept.*ulimit -n. is 3; raise it' rank1.err
  eventually grep -q 'rank 1 on .* to rank 0 on .* cannot connect.*ulimit -n. is 3; raise it' rank1.err
  local before
  before=$(cpu_ticks rank1)
  sleep 1
  (($(cpu_ticks rank1) - before < 15)) || fail "rank 1 spins"
  limit_descriptors rank1 1024
  wait_job 0
  expect_count 2 rank1.err .
}

lack_descriptors_for_good() {
  hold start
  start_local_job 2 BML_MCA_bml_peer_timeout=1s "$RANK" exchange
  reached start
  limit_descriptors rank1 3
  limit_descriptors rank0 3
  release start
  wait_job failure
  expect_text rank1.err '^Error: .*ulimit -n. is 3; raise it'
}

case_descriptors_run_out_and_return() { on_each_transport lack_descriptors_for_a_while; }
case_descriptors_run_out_for_good() { on_each_transport lack_descriptors_for_good; }

case_too_few_descriptors_to_start_is_named_at_every_limit() {
  local limit status
  for ((limit = 4, status = 1; status != 0; limit++)); do
    prlimit --nofile=$limit "$RANK" exchange >alone.out 2>alone.err && status=0 || status=$?
    ((status <= 1)) || fail "status $status with $limit descriptors"
    [[ -s alone.err ]] || continue
    expect_text alone.err 'ulimit -n'
  done
  ((limit > 5)) || fail "no limit was too low"
}

send_huge() {
  start_local_job 2 "$RANK" huge
  finish_on_the_transport
  expect_json rank1.out '.len == 4294967297'
}
TIME_LIMITS[four_gibibytes_and_a_byte_arrive_whole]=600
case_four_gibibytes_and_a_byte_arrive_whole() {
  (($(awk '$1 == "MemAvailable:" { print $2 }' /proc/meminfo) > 5 << 20)) || skip "it needs 5 GiB"
  on_each_transport send_huge
}

take_signals() {
  start_local_job 3 "$RANK" --signals exchange --all-pairs --sizes 8,70k,8M --rounds 10
  finish_on_the_transport
  expect_json job.json 'all(.signals > 10)'
  start_local_job 2 "$RANK" --signals deadline
  finish_quietly
  expect_json job.json 'all(.signals > 10)'
}
case_a_profilers_signals_neither_break_nor_prolong_a_call() { on_each_transport take_signals; }

fork_under_traffic() {
  start_local_job 2 "$RANK" fork
  finish_on_the_transport
  # The three standard ones and the listing's own, as for any command that this shell starts.
  # shellcheck disable=SC2012
  expect_json job.json "[.[].descriptors_of_commands[]] | unique == [$(ls /proc/self/fd | wc -l)]"
}
case_forks_and_commands_leave_transfers_intact() { on_each_transport fork_under_traffic; }

# flood SECONDS OPTION...: the receiver sleeps until the sender has been held up for that long.
flood() {
  hold receive
  start_local_job 2 "${CAPPED[@]}" "$RANK" flood "${@:2}"
  reached receive 1
  reached blocked 0
  sleep "$1"
  release receive
  wait_job 0
  rm rank0.blocked
  gather
  expect_json job.json 'all(.events == [] and .peak_kib < 65536)'
  expect_carriers "$(rail_of "$BML_MCA_btl")"
}

flood_a_sleeper() {
  export BML_MCA_bml_unexpected_limit=8M BML_MCA_bml_unexpected_budget=32M
  # Its progress thread answers for it, so it may sleep past the timeout.
  BML_MCA_bml_peer_timeout=3s flood 3 --len 8k --count 32768 --window 64
  expect_no_text job.log .
  expect_json rank1.out '.waiting_bytes > 4 * 1048576 and .waiting_bytes <= 8 * 1048576'
  BML_MCA_bml_progress_thread=false flood 0.5 --len 8k --count 32768 --window 64
  expect_no_text job.log .
}
case_a_sleeping_receiver_bounds_memory_and_is_not_failed() { on_each_transport flood_a_sleeper; }

case_past_the_limit_of_unexpected_messages_the_sender_waits_and_says_why() {
  export BML_MCA_btl=sm BML_MCA_bml_unexpected_messages=262144 BML_MCA_bml_unexpected_budget=64M
  hold receive
  start_local_job 2 "${CAPPED[@]}" "$RANK" flood --len 1 --count 300000
  eventually test -s rank0.err
  release receive
  wait_job 0
  expect_count 1 rank0.err .
  expect_text rank0.err 'rank 0 on .* to rank 1 on .*raise its bml_unexpected_messages'
  expect_json rank1.out '.waiting_messages > 262000 and .waiting_messages <= 262144'
}

case_past_the_limit_of_operations_a_call_is_refused() {
  run alone BML_MCA_bml_max_operations=100000 "${CAPPED[@]}" "$RANK" operations
  expect_json alone.out '.accepted == 100000 and (.refusal | test("raise bml_max_operations"))'
}

case_past_the_limit_of_ranks_or_frame_size_a_job_is_refused() {
  local size name
  for size in 1048577 4294967295; do
    start_rank 0 $size - "${CAPPED[@]}" "$RANK" exchange
    await rank0 1
    expect_text rank0.err '1,?048,?576'
  done
  for name in btl_tcp_max_send_size btl_sm_max_send_size btl_sm_ring_size bml_replay_limit; do
    run_expecting 1 alone "BML_MCA_$name=64G" "${CAPPED[@]}" "$RANK" exchange
    expect_text alone.err "$name"
  done
}

# close_towards ACTION OUTCOME OPTION...: does that to rank 1 before rank 0 sends and closes.
close_towards() {
  hold send receive
  start_local_job 2 "$RANK" close "${@:3}"
  reached send 0
  reached receive 1
  case $1 in
    stop) kill -STOP "${PID[rank1]}" ;;
    kill) kill -KILL "${PID[rank1]}" && await rank1 failure ;;
  esac
  release send
  if [[ $1 == delay ]]; then
    sleep 0.5
    release receive
    await rank1
    expect_json rank1.out '.received == 4'
  fi
  await rank0
  expect_json rank0.out ".outcome | test(\"$2\")"
  if [[ $1 != delay ]]; then
    [[ $1 == kill ]] || { kill -KILL "${PID[rank1]}" && await rank1 failure; }
    release receive
  fi
}

close_with_sends_queued() {
  local connected late='^Unconfirmed: .*rank 1 on .*bml_close_timeout.*raise the timeout'
  for connected in --connected ''; do
    export BML_MCA_bml_close_timeout=100s
    close_towards delay '^delivered$' $connected
    export BML_MCA_bml_close_timeout=300ms
    close_towards ignore "$late" $connected
    close_towards stop "$late" $connected
    close_towards kill '^Unconfirmed: .*rank 1 on ' $connected
  done
}
case_closing_delivers_or_says_that_it_could_not() { on_each_transport close_with_sends_queued; }

run_cases "$@"
