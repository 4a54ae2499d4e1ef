#!/usr/bin/env bash
# A port is drained and taken down under an unmodified MPI job.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"
# shellcheck source=tests/provider.sh
source "$TESTS/provider.sh"
# shellcheck source=tests/draining.sh
source "$TESTS/draining.sh"

has_carried() { (($(rail_bytes "$1") >= $2)); }

case_a_drained_rail_is_pulled_and_returns_with_no_warning() {
  local before host
  use_provider openmpi
  export BML_MCA_bml_suspect_timeout=2s
  across_hosts 2
  build ping-pong
  spawn job "${LAUNCH[@]}" -n 4 ./ping-pong
  play_rounds 3
  drain a rail0
  expect_text drain.out '^tcp:rail0 is drained in 2 processes\.'
  before=$(rail_bytes 0)
  play_rounds 4
  # A round has 256 KiB each way. The kernel sends a few packets of its own.
  ! has_carried 0 $((before + 20000)) || fail "rail0 carried traffic while it was drained"
  ip -n a link set rail0 down
  before=$(rail_bytes 1)
  play_rounds 6
  has_carried 1 $((before + (2 << 20))) || fail "rail1 did not carry the rounds"
  for host in a b; do
    run status --on $host "$BML" status --json
    expect_json status.out '.degraded == []'
  done
  ip -n a link set rail0 up
  undrain a rail0
  while_running job has_carried 0 $(($(rail_bytes 0) + (1 << 20)))
  end_ping_pong
  expect_no_text job.err '^bml: (warning|error)'
  expect_count 12 job.err 'failovers 0,'
}

run_cases "$@"
