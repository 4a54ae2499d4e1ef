#!/usr/bin/env bash
# `bml status` on an unchanged MPI program, which polls and never blocks in bml.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"
# shellcheck source=tests/provider.sh
source "$TESTS/provider.sh"
# shellcheck source=tests/status.sh
source "$TESTS/status.sh"

case_a_stuck_rank_and_a_dead_rail_are_shown() {
  use_provider openmpi
  across_hosts 1
  build stuck
  touch hold
  spawn job "${LAUNCH[@]}" -n 2 ./stuck
  until_shown a '(.jobs | map(.size)) == [2] and (rank(0) | .program == "stuck"
    and (.waits | map([.kind, .rank, .host, .tag, .seconds >= 1])) == [["receive", 1, "b", "42", true]]
    and any(.peers[]; .rank == 1 and [.rails[].state] == ["active", "active"]))'
  ip -n a link set rail1 down
  expect_blamed a b 1
  until_shown a '.degraded | map(.host) == ["a"]'
  expect_shown b 'rank(1).waits == []'
  status_on a | tee status.txt
  expect_text status.txt '^  rank 0 +[0-9]+ s +to receive from rank 1 on b, tag 42$'
  rm hold
  await job
  expect_carried job.err 2 0 tcp
}

run_cases "$@"
