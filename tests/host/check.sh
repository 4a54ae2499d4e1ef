#!/usr/bin/env bash
# `bml check` and `bml bench` on one host.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"

TIME_LIMITS[64_ranks_pass_between_all_pairs]=600
TIME_LIMITS[256_ranks_pass_in_a_ring]=600

# Whether a TCP connection has carried a megabyte, which start-up alone never does.
has_traffic() { [[ $(ss -Htni state established) =~ bytes_received:[0-9]{7} ]]; }

# The process of a rank that `bml check -n` started.
pid_of_rank() { grep -lzx "BML_RANK=$1" /proc/[0-9]*/environ 2>/dev/null | cut -d/ -f3 || true; }

case_a_clean_run_uses_shared_memory_and_warns_of_nothing() {
  run check "$BML" check -n 4 --json
  expect_clean_check check.out
  expect_routes check.out sm
  expect_json check.out 'all(.routes[]; .standby == ["tcp"] and .bytes.sm > 4194304)'
  expect_json check.out '.fallbacks == [] and .errors == [] and .longest_gap_ms > 0'
  expect_no_text check.err .
}

case_bytes_are_the_payload_and_nothing_else() {
  run check "$BML" check -n 3 --json --sizes 0,8,1M --mca btl tcp,self
  expect_clean_check check.out
  expect_json check.out '.messages.sent == 18 and all(.routes[]; .bytes == {tcp: 1048584})'
  expect_json check.out 'all(.routes[].rails[]; .label == "tcp:lo" and .bytes_received == 1048584)'
}

case_a_job_of_one_sends_to_itself() {
  run check "$BML" check --json
  expect_clean_check check.out
  expect_json check.out '.size == 1'
}

case_one_failing_rank_moves_only_its_own_pairs() {
  run check "$BML" check -n 4 --json --mca bml_inject sm:add_procs@2
  expect_clean_check check.out
  expect_routes check.out tcp '.from == 2 or .to == 2'
  expect_routes check.out sm '.from != 2 and .to != 2'
  expect_json check.out 'all(.routes[] | select(.transport == "tcp"); .reason | test("rank 2: sm failed"))'
  expect_json check.out '[.fallbacks[] | [.ranks, .transport]] == [[[2], "sm"]]'
  expect_count 1 check.err 'warning: rank 2 .*sm failed'
}

case_a_person_sees_the_matrix_and_the_fallback_once() {
  run apart "$BML" check -n 4 --mca bml_inject sm:add_procs@2
  expect_text apart.out '^  2 +tcp +tcp +- +tcp$'
  expect_count 1 apart.out 'rank 2 .*sm failed in add_procs.*its pairs use tcp'
  expect_text apart.out '^OK: '
  "$BML" check -n 4 --mca bml_inject sm:add_procs@2 >joined 2>&1
  expect_count 1 joined 'sm failed in add_procs'
}

# Each rank's peers send it more than its budget of buffers, so they have to take turns.
case_peers_share_a_bounded_memory() {
  run check "$BML" check -n 4 --json --sizes 8,40M,8
  expect_clean_check check.out
}

case_256_ranks_pass_in_a_ring() {
  ulimit -Sn 256
  run check "$BML" check -n 256 --pattern ring --sizes 0,8,64k --mca bml_inject sm:init@7
  expect_text check.out '^  0-6,8-255 +sm +tcp$'
  expect_text check.out '^OK: 768 of 768 messages'
}

case_a_failover_is_reported_and_drawn() {
  run check "$BML" check -n 2 --seconds 6 --json --plot plot.svg --mca bml_inject 'sm:reset@1+3s'
  expect_clean_check check.out
  expect_json check.out 'any(.events[]; .kind == "failover" and .from == "sm:memory" and .to == "tcp:lo")'
  expect_json check.out 'all(.routes[]; .transport == "tcp" and .bytes.sm > 0 and .bytes.tcp > 0)'
  expect_json check.out '.replay.failovers > 0'
  expect_count 2 plot.svg '<polyline'
  expect_text plot.svg '>failover to tcp:lo<'
}

case_a_pause_spaces_the_rounds() {
  run check "$BML" check -n 3 --seconds 2 --pause 500ms --sizes 1M --json
  expect_clean_check check.out
  expect_json check.out '.elapsed_ms >= 2000 and .messages.sent <= 6 * 5'
}

case_progress_appears_on_a_terminal_only() {
  need script
  script -qec "'$BML' check -n 2 --seconds 2 --sizes 8" typescript >/dev/null </dev/null
  expect_text typescript 'of 2s: rank 0 has received'
  run check "$BML" check -n 2 --seconds 1 --sizes 8
  expect_no_text check.err .
}

case_a_killed_rank_is_one_message_for_the_job() {
  spawn check "$BML" check -n 4 --seconds 100 --mca btl tcp,self
  eventually has_traffic
  kill -KILL "$(pid_of_rank 2)"
  await check 1
  expect_count 1 check.err 'error: '
  expect_text check.err 'error: .*rank 2'
}

case_separate_ranks_outlive_a_killed_one_and_fail() {
  local victim rank
  for victim in 2 0; do
    start_job - - - -- "$BML" check --seconds 100 --sizes 8,1M --json --mca btl tcp,self \
      --mca bml_refusal_timeout 2s
    eventually has_traffic
    kill -KILL "${PID[rank$victim]}"
    for rank in 1 $((2 - victim)); do
      await "rank$rank" 1
      expect_text "rank$rank.err" "error: .*rank $victim"
    done
    [[ $victim == 0 ]] || expect_json rank0.out '.ok == false and .agreement[2] == null'
  done
}

case_bench_prints_the_rows_of_the_mpi_program() {
  run bench "$BML" bench -n 2 --json --scale 0.01
  expect_json bench.out -s 'all(.value > 0) and map([.metric, .bytes]) == [["latency_us", 8],
    ["latency_us", 4096], ["rate_mps", 8], ["bandwidth_mbps", 65536], ["bandwidth_mbps", 4194304]]'
  expect_no_text bench.err .
}

case_bench_sweeps_with_ballast() {
  run bench "$BML" bench -n 2 --scale 0.01 --sizes 0,256k --alloc-mem --idle-peers 20 --posted 500 --parked 3
  expect_count 4 bench.out '^(latency|bandwidth) +(0 B|256 KiB) '
  expect_text bench.out 'over sm:'
  expect_no_text bench.err .
}

case_bench_times_bursts_if_the_ranks_share_a_clock() {
  local bench=("$BML" bench --pipeline --scale 0.01 --compute 50us)
  run bench "${bench[@]}" -n 2 --json
  expect_json bench.out -s 'all(.value > 0 and .bytes == 8) and map([.burst, .metric])
    == ([[1, 2, 8, 64], ["delay_us", "tail_us", "answered_us"]] | [combinations])'
  expect_no_text bench.err .

  unshare --time true || skip "this kernel has no time namespaces"
  start_rank 0 2 - "${bench[@]}"
  start_rank 1 2 - unshare --time --monotonic 1000 --fork "${bench[@]}"
  await rank0 1
  await rank1 1
  expect_text rank0.err 'needs ranks that share a clock'
}

case_bench_needs_a_ring_for_more_than_two_ranks() {
  run ring "$BML" bench -n 5 --ring --scale 0.01 --json
  expect_json ring.out '.metric == "ring_us" and .value > 0'
  run_expecting 2 three "$BML" run -n 3 -- "$BML" bench
  expect_count 1 three.err 'needs 2 ranks'
}

run_cases "$@"
