#!/usr/bin/env bash
# `bml status` on an unchanged PyTorch script.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"
# shellcheck source=tests/torch.sh
source "$TESTS/torch.sh"
# shellcheck source=tests/status.sh
source "$TESTS/status.sh"
TIME_LIMIT=280

case_a_stuck_rank_and_a_dead_rail_are_shown() {
  local rank=0 host
  use_torch
  redirect
  two_hosts 2
  touch hold
  for host in a b; do
    spawn $host --on $host RANK=$((rank++)) WORLD_SIZE=2 MASTER_ADDR=a MASTER_PORT=29500 \
      python "$TESTS/torch/stuck.py"
  done
  until_shown a 'rank(0) | .program == "stuck.py" and [.peers[0].rails[].state] == ["active", "active"]
    and (.waits | map([.collective, .rank, .host, .seconds >= 1])) == [["all_reduce", 1, "b", true]]'
  silence 1
  expect_blamed a b 1
  expect_dropped b 1
  status_on a | tee status.txt
  expect_text status.txt '^  rank 0 +[0-9]+ s +in all_reduce, for rank 1 on b'
  rm hold
  await_torchrun
  expect_bytes job.err 2 2000 tcp
}

fetch_torch "$@"
run_cases "$@"
