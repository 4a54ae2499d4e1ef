#!/usr/bin/env bash
# An MPI job's endpoints have only each other's cards, made at the start. The network then changes.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"
# shellcheck source=tests/provider.sh
source "$TESTS/provider.sh"
# shellcheck source=tests/roaming.sh
source "$TESTS/roaming.sh"

has_connection() { [[ -n $(on a ss -Htn state established dst "$1") ]]; }

case_a_late_rail_takes_over_and_changes_its_address() {
  use_provider openmpi
  across_hosts 1
  ip -n a link set rail0 down
  build ping-pong
  spawn job "${LAUNCH[@]}" -n 2 ./ping-pong
  play_rounds 3
  ip -n a link set rail0 up
  while_running job has_connection 198.18.0.2
  play_rounds 3
  ip -n a link set rail1 down
  readdress b rail0 198.18.0.12/24
  while_running job has_connection 198.18.0.12
  play_rounds 3
  end_ping_pong
  expect_traffic job.err 'map(select(.sent > 0).rail) | unique == ["tcp:rail0", "tcp:rail1"]'
}

run_cases "$@"
