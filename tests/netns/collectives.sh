#!/usr/bin/env bash
# Collectives give the same bits while rails fail, and errors when a member dies.
# It mostly waits.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"
# shellcheck source=tests/faults.sh
source "$TESTS/faults.sh"

# start OPTION...: four ranks, placed so that neighbours in rank order are on different hosts.
start() {
  need jq nft "$BML_BIN/collectives"
  rm -f rank?.json
  start_job a b a b -- "$BML_BIN/collectives" work "$@"
}

# until_carried RAIL: rank 0 has sent another round's worth on it.
until_carried() { until_grown 0 ".bytes[\"tcp:rail$1\"]" 1000000; }

same_bits_through() {
  local rank rail calm
  two_hosts 2
  start --rounds 3
  wait_job
  calm=$(reading 0 '.digests | tojson')

  start
  until_rank 0 '.rounds >= 3'
  until_carried 0
  until_carried 1
  for rail in 0 1; do
    break_rail "$1" $rail
    eventually grep -q "tcp:rail$rail failed" rank?.err
    until_carried $((1 - rail))
    until_grown 0 .rounds 3
    mend_rail "$1" $rail
    until_carried $rail
  done
  touch stop
  wait_job
  # Each rank has compared every round with its first.
  for rank in 0 1 2 3; do
    expect_json "rank$rank.json" ".digests == $calm and (.digests | unique | length) == 3
      and .bytes[\"sm:memory\"] > 0"
  done
}

case_same_bits_while_each_rail_drops_everything() { same_bits_through drop; }
case_same_bits_while_each_link_goes_down() { same_bits_through down; }

# expect_survivors DEAD_RANKS_REGEX RANK...: each had an error, no wrong result, and then went on.
expect_survivors() {
  local rank
  for rank in "${@:2}"; do
    await "rank$rank"
    expect_json "rank$rank.json" ".rounds >= 3 and .survived
      and (.error | test(\"^(PeerFailed|Revoked): .*rank $1\"))"
  done
}

case_a_member_is_killed() {
  two_hosts 2
  # A rank in the middle of a transfer with it may see a reset, and then only refusals.
  BML_MCA_bml_refusal_timeout=1s start --survivors 0,1,2
  until_rank 0 '.rounds > 3'
  kill -KILL "${PID[rank3]}"
  await rank3 137
  expect_survivors 3 0 1 2
}

# No reset tells of it. Once the rails are silent, only the peer timeout can end the call.
case_a_host_vanishes() {
  two_hosts 2
  BML_MCA_bml_peer_timeout=3s start --survivors 0,2
  until_rank 0 '.rounds > 3'
  break_rail drop 0
  break_rail drop 1
  kill -KILL "${PID[rank1]}" "${PID[rank3]}"
  expect_survivors '[13]' 0 2
}

run_cases "$@"
