#!/usr/bin/env bash
# Jobs of many real processes, far more than there are cores.
# shellcheck source=tests/steps.sh
source "$(dirname "$0")/../steps.sh"
TIME_LIMIT=600
RING=256 PAIRS=64

case_a_ring_of_256_agrees_and_unused_peers_cost_no_descriptor() {
  ulimit -n 1024
  hold start
  start_local_job 3 "$RANK" exchange
  reached start
  release start
  finish_quietly
  local few
  few=$(strict_jq job.json 'map(.descriptors_at_start) | max')

  hold start end
  start_local_job "$RING" "$RANK" exchange
  reached start
  release start
  reached end
  local held=("/proc/${PID[rank1]}"/fd/*)
  release end
  finish_quietly
  expect_carriers sm:memory
  expect_json job.json 'all(.received == 3 and (.peers | length) == 2)'
  # An unused peer costs no descriptor, and a neighbour one for each rail, or two as dials cross.
  expect_json job.json "all(.descriptors_at_start <= $few)"
  ((${#held[@]} <= few + 8)) || fail "a rank with two neighbours holds ${#held[@]} descriptors"
}

case_all_pairs_of_64_pass_the_check_with_no_warning() {
  need "$BML"
  ulimit -n 1024
  run check "$BML" check -n "$PAIRS" --json --sizes 0,8,4097,65537
  expect_clean_check check.out
  expect_routes check.out sm
  expect_json check.out ".size == $PAIRS and .events == []"
  expect_no_text check.err .
}

case_many_local_peers_get_a_standby_only_when_they_need_it() {
  local fault standbys='[.routes[].rails[] | select(.label | startswith("tcp")) | .state]'
  need "$BML"
  run quiet "$BML" check -n 40 --json --sizes 8
  expect_clean_check quiet.out
  expect_routes quiet.out sm
  expect_json quiet.out 'all(.routes[]; .standby == ["tcp"])'
  expect_json quiet.out "$standbys | (map(select(. == \"idle\")) | length) > length / 2"

  for fault in reset stall; do
    run "$fault" "$BML" check -n 24 --json --sizes 8 --seconds 3 --mca bml_inject "sm:$fault@1+1s"
    expect_clean_check "$fault.out"
    expect_json "$fault.out" '[.routes[] | select(.from == 1)] | length == 23 and all(.transport == "tcp")
      and any((.bytes | has("tcp")) or .replay.frames_replayed > 0)'
    expect_routes "$fault.out" sm '.from != 1 and .to != 1'
  done
}

# No other rule would dial the standby within the time limit.
TIME_LIMITS[a_silent_ring_does_not_wait_for_the_connect_timeout]=50
case_a_silent_ring_does_not_wait_for_the_connect_timeout() {
  need "$BML"
  run check "$BML" check -n 3 --json --sizes 8 --seconds 2.5 --mca bml_inject sm:stall@1+2s \
    --mca bml_standby_peer_limit 0 --mca bml_connect_timeout 3600s --mca bml_peer_timeout 36000s
  expect_clean_check check.out
  expect_json check.out 'all(.routes[]; .transport == if .from == 1 or .to == 1 then "tcp" else "sm" end)'
  expect_json check.out 'any(.routes[]; .transport == "tcp" and .replay.frames_replayed > 0)'
}

# A dial through memory alone is given 20 times the connect timeout.
TIME_LIMITS[a_ring_that_never_connects_gives_way_to_its_standby]=50
case_a_ring_that_never_connects_gives_way_to_its_standby() {
  need "$BML"
  run check "$BML" check -n 24 --json --sizes 8 --mca bml_inject sm:stall@1
  expect_clean_check check.out
  expect_routes check.out tcp '.from == 1 or .to == 1'
  expect_routes check.out sm '.from != 1 and .to != 1'
}

run_cases "$@"
