#!/usr/bin/env bash
# One of two rails is slow, long or lossy. Traffic must leave it, and return after the repair.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"
# shellcheck source=tests/faults.sh
source "$TESTS/faults.sh"
# shellcheck source=tests/sickness.sh
source "$TESTS/sickness.sh"

# The rails, and not the cores, set the pace.
SOUND_RATE=200mbit BURST=128k
readonly SICK='.rails["tcp:rail0"]' SOUND='.rails["tcp:rail1"]'

two_sound_rails() {
  two_hosts 2
  sound_rail 0
  sound_rail 1
}

# While the sound rail carries 4 MB, the sick one carries little, although it ranks first.
expect_avoided() {
  local rank before
  for rank in 0 1; do until_rank $rank "$SICK.state != \"active\""; done
  before=$(reading 1 "$SICK.bytes")
  until_grown 1 "$SOUND.bytes" 4000000
  holds 1 "$SICK.bytes < $before + 1000000" || fail "the sick rail still carries traffic: $(<rank1.json)"
}

# expect_return SICKNESS
expect_return() {
  cure_rail "$1" 0
  until_all_rails_active
  until_grown 1 "$SICK.bytes" 1000000
  finish_stream
  cat rank?.err >job.log
}

expect_degraded_and_recovered() {
  local rank
  for rank in 0 1; do
    expect_json rank$rank.json 'any(.events[]; .kind == "degraded" and .from == "tcp:rail0" and .to == "tcp:rail1")'
    expect_json rank$rank.json 'any(.events[]; .kind == "recovered" and .to == "tcp:rail0")'
  done
}

case_a_rail_that_is_slow_from_the_start() {
  two_sound_rails
  sicken_rail 10mbit 0
  start_job a b -- "$BML_BIN/stream" --sizes 32k --window 64
  until_rank 0 "$SICK.state == \"degraded\""
  expect_avoided
  expect_return 10mbit
  expect_degraded_and_recovered
  expect_text job.log 'WARN.*tcp:rail0 is degraded \(it carries about [0-9]+ Mbit/s\); traffic moved to tcp:rail1'
}

case_the_chunks_of_a_rail_that_becomes_slow_are_taken_over() {
  two_sound_rails
  start_stream --sizes 64M --rounds 1
  until_rank 1 '[.rails[].bytes] | min > 2000000'
  BURST=4k sicken_rail 256kbit 0
  # What the rail was asked for would take it longer than the case may.
  finish_stream
  expect_json rank1.json "$SOUND.bytes > 48 * 1048576"
}

case_a_longer_rail_is_avoided_and_not_called_failed() {
  two_sound_rails
  lay_detour 0
  start_stream --sizes 8,20k --window 4
  sicken_rail 40ms 0
  until_rank 0 "$SICK.state == \"degraded\""
  expect_avoided
  expect_return 40ms
  expect_degraded_and_recovered
  expect_text job.log 'INFO.*tcp:rail0 is degraded \(its round trip is 4[0-9]{4} µs\)'
  expect_json rank0.json '.failovers == 0'
}

case_a_lossy_rail_is_avoided() {
  two_sound_rails
  start_stream --sizes 8,20k
  sicken_rail 5% 0
  until_rank 0 "$SICK.state == \"degraded\""
  holds 0 "$SICK.losses > 0" || holds 1 "$SICK.losses > 0" || fail "no loss was measured"
  expect_avoided
  on b nft list table inet faultloss0 >losses
  expect_text losses 'counter packets [1-9]'
  expect_return 5%
  expect_degraded_and_recovered
}

case_a_rail_that_is_held_out_returns_when_the_other_crawls() {
  two_sound_rails
  # That holds a rail which has altered bytes out for 30 s, in which the slow one would carry 30 MB.
  export BML_MCA_bml_failback_delay=3s
  start_stream --sizes 300k --window 4
  alter b 40 "iifname rail1"
  until_rank 1 "$SOUND.state != \"active\""
  stop_altering b
  sicken_rail 8mbit 0
  local before
  before=$(tc -n a -s -j qdisc show dev rail0 | jq '.[0].bytes')
  until_grown 1 "$SOUND.bytes" 4000000
  (($(tc -n a -s -j qdisc show dev rail0 | jq '.[0].bytes') < before + 15000000)) || fail "the hold ran its course"
  until_rank 0 "$SOUND.state == \"active\""
  (($(tc -n a -s -j qdisc show dev rail0 | jq '.[0].bytes') < before + 25000000)) || fail "the sender's hold ran its course"
  expect_return 8mbit
  expect_text job.log 'tcp:rail1 failed .*checksum is wrong'
}

case_overdue_frames_are_resent_before_any_verdict() {
  two_hosts 2
  # The verdict would then take 15 s, and the resend takes a quarter of one.
  export BML_MCA_bml_suspect_timeout=2s
  start_stream
  until_grown 1 "$SICK.bytes" 800
  break_rail drop 0
  until_grown 1 "$SOUND.bytes" 800
  mend_rail drop 0
  until_grown 1 "$SICK.bytes" 800
  finish_stream
  expect_json rank0.json '.failovers == 0'
  cat rank?.err >job.log
  expect_no_text job.log WARN
}

case_a_silent_rail_is_found_on_an_idle_channel() {
  two_hosts 2
  start_stream
  touch pause
  until_rank 0 .paused
  break_rail drop 1
  until_rank 0 "$SOUND.state != \"active\" and .paused"
  finish_stream
  expect_json rank0.json 'any(.events[]; .kind == "failover" and .from == "tcp:rail1")'
}

# expect_no_sickness MESSAGES OPTION...
expect_no_sickness() {
  two_sound_rails
  start_stream "${@:2}"
  until_grown 1 .messages "$1"
  finish_stream
  local rank
  for rank in 0 1; do expect_json rank$rank.json 'any(.events[]; .kind != "peer_closed") | not'; done
  [[ $(tc -n a -s -j qdisc show dev rail0 | jq '.[0].overlimits') -gt 0 ]] || fail "the rail was never full"
}

case_rails_that_are_full_of_our_own_traffic_are_not_sick() { expect_no_sickness 2500 --sizes 32k --window 200; }
# With no queue of ours in the way, the idle rail's shaper lets each single echo through at once.
case_a_full_rail_is_not_sick_beside_one_whose_burst_is_unspent() { expect_no_sickness 10000 --sizes 8,20k; }

# rehearse POINT: the same on a transport that no tool can shape.
rehearse() {
  export BML_MCA_bml_inject="sm:$1+200ms..7s"
  start_job - - -- "$BML_BIN/stream" --sizes 8,20k --window 4 --period 100
  until_rank 0 'any(.events[]; IN(.kind; "degraded", "failover") and (.from | startswith("sm")) and .to == "tcp:lo")'
  until_grown 1 '.rails["tcp:lo"].bytes' 1000000
  until_rank 0 '.events[-1].kind | IN("recovered", "failback")'
  finish_stream
}

case_slow_shared_memory_yields_to_tcp() { rehearse slow=10mbit; }
case_lossy_shared_memory_yields_to_tcp() { rehearse lossy=2%; }

run_cases "$@"
