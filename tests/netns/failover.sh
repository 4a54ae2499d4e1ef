#!/usr/bin/env bash
# Rails fail under real TCP between two hosts. Every message must arrive once, whole and in order.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"
# shellcheck source=tests/faults.sh
source "$TESTS/faults.sh"

expect_failover() {
  expect_json rank0.json 'any(.events[]; .kind == "failover" and .from == "tcp:rail0" and .to == "tcp:rail1")'
  cat rank?.err >job.log
  expect_text job.log 'rank (0 on a to rank 1 on b|1 on b to rank 0 on a): tcp:rail0 failed \(.+\); traffic moved to tcp:rail1'
}

# A reset rail can reconnect at once, so it is held out to show that the other one took over.
hold_out_if_reset() { [[ $1 != reset ]] || export BML_MCA_bml_failback_delay=1s; }

# fail_over FAULT BYTES: breaks rail0, and waits until that much more has come over rail1, which may
# have carried the first messages while rail0 was connecting.
fail_over() {
  local before
  before=$(reading 1 '.rails["tcp:rail1"].bytes')
  break_rail "$1" 0
  rm -f pause
  until_rank 0 '.failovers > 0'
  until_rank 1 ".rails[\"tcp:rail1\"].bytes > $before + $2"
}

recover() {
  mend_rail "$1" 0
  until_all_rails_active
  until_grown 0 '.rails["tcp:rail0"].bytes'
  finish_stream
  expect_failover
  expect_json rank0.json 'any(.events[]; .kind == "failback" and .to == "tcp:rail0")'
}

on_an_idle_channel() {
  two_hosts 2
  hold_out_if_reset "$1"
  start_stream
  touch pause
  until_rank 0 .paused
  fail_over "$1" 0
  recover "$1"
}

under_small_messages() {
  two_hosts 2
  hold_out_if_reset "$1"
  start_stream --sizes 8,0,100,5000 --window 500
  until_grown 1 .messages 1000
  fail_over "$1" 50000
  recover "$1"
}

inside_a_large_message() {
  two_hosts 2
  limit_rail 0 200mbit
  limit_rail 1 200mbit
  hold_out_if_reset "$1"
  start_stream --sizes 256M --rounds 1
  until_rank 1 '[.rails[].bytes] | min > 4000000'
  break_rail "$1" 0
  until_rank 1 '.failovers > 0'
  holds 1 '.messages == 0' || fail "the message was over before the fault"
  tc -n a qdisc delete dev rail1 root
  finish_stream
  expect_failover
  expect_json rank1.json '.rails["tcp:rail1"].bytes > 128 * 1048576 and .rails["tcp:rail0"].bytes > 0'
}

case_link_down_on_an_idle_channel() { on_an_idle_channel down; }
case_drop_on_an_idle_channel() { on_an_idle_channel drop; }
case_reset_on_an_idle_channel() { on_an_idle_channel reset; }
case_link_down_under_small_messages() { under_small_messages down; }
case_drop_under_small_messages() { under_small_messages drop; }
case_one_way_drop_under_small_messages() { under_small_messages oneway; }
case_reset_under_small_messages() { under_small_messages reset; }
case_link_down_inside_a_large_message() { inside_a_large_message down; }
case_drop_inside_a_large_message() { inside_a_large_message drop; }
case_reset_inside_a_large_message() { inside_a_large_message reset; }

case_the_only_rail_reconnects_and_goes_on() {
  two_hosts 1
  start_stream --sizes 8,300k --window 20
  for fault in reset down drop; do
    break_rail $fault 0
    [[ $fault == reset ]] || sleep 1.5
    mend_rail $fault 0
    until_grown 1 .messages 200
  done
  finish_stream
  expect_json rank0.json '[.events[] | select(.kind == "failback")] | length >= 2'
}

case_the_progress_thread_replays_while_the_sender_computes() {
  two_hosts 2
  start_stream --send-before-pause
  touch pause
  until_rank 0 .paused
  until_rank 1 ".messages == $(reading 0 .messages)"
  break_rail drop 0
  local before
  before=$(reading 1 .messages)
  touch send
  until_rank 1 ".messages == $before + 1"
  until_rank 0 '.paused and .replayed == 1 and .failovers == 1'
  finish_stream
  expect_failover
}

case_a_stopped_rank_causes_no_failover() {
  two_hosts 2
  start_stream --sizes 8,70k,2M --window 30
  for pause in 0.03 0.08 0.2 0.5 1.5; do
    for rank in rank0 rank1; do
      kill -STOP "${PID[$rank]}"
      sleep $pause
      expect_text "/proc/${PID[$rank]}/status" '^State:.*stopped'
      kill -CONT "${PID[$rank]}"
      until_grown 1 .messages 30
    done
  done
  finish_stream
  expect_json rank0.json '.failovers == 0'
  expect_json rank1.json '.failovers == 0'
}

case_one_packet_in_a_hundred_is_lost() {
  two_hosts 2
  start_stream --sizes 8,1000,100k,1M --window 8
  for host in a b; do filter $host loss 'numgen random mod 100 == 0 counter drop' ''; done
  until_grown 1 .messages 500
  finish_stream
  on b nft list table inet faultloss >losses
  expect_text losses 'counter packets [1-9][0-9]+ '
}

case_a_killed_rank_fails_its_own_peer_and_no_other() {
  two_hosts 2
  start_job a b a b -- "$BML_BIN/stream" --sizes 8,200k
  until_all_rails_active
  kill -KILL "${PID[rank1]}"
  await rank0 failure
  expect_text rank0.err 'Error: rank 1 on b has gone without a goodbye; tried tcp:rail0 to 198.18.0.2:.*refused.*tcp:rail1 to'
  until_grown 3 .messages 100
  touch stop
  await rank2
  await rank3
}

case_with_every_rail_silent_the_error_lists_them() {
  two_hosts 2
  export BML_MCA_bml_peer_timeout=3s
  start_stream
  break_rail drop 0
  break_rail drop 1
  await rank0 failure
  expect_text rank0.err 'Error: rank 1 on b made no progress for 3s \(bml_peer_timeout\); tried tcp:rail0 to .*, tcp:rail1 to'
}

TIME_LIMITS[two_hundred_random_faults]=600
case_two_hundred_random_faults() {
  two_hosts 2
  export BML_MCA_bml_failback_delay=0s BML_MCA_bml_suspect_timeout=20ms
  start_stream --sizes 8,1000,70k,0,1M --window 10
  local faults=(down drop oneway reset) count fault rail rank
  RANDOM=${SEED:-1}
  for ((count = 1; count <= 200; count++)); do
    fault=${faults[RANDOM % 4]} rail=$((RANDOM % 2))
    local events
    events=$(reading 1 .event_count)
    break_rail "$fault" $rail
    until_rank 1 ".event_count > $events"
    until_grown 1 .messages
    mend_rail "$fault" $rail
    until_all_rails_active
    if ((count == 50 || count == 200)); then
      # Dials that were under way have ended by now.
      sleep 1.5
      for rank in 0 1; do cp "rank$rank.json" "rank$rank.at$count"; done
    fi
  done
  finish_stream
  for rank in 0 1; do
    expect_json "rank$rank.json" '.failovers >= 200 and .replayed > 0'
    # shellcheck disable=SC2016
    expect_json "rank$rank.at200" --slurpfile early "rank$rank.at50" \
      '.descriptors <= $early[0].descriptors + 1 and .resident_pages < $early[0].resident_pages + 1024'
    jq -c '{messages, failovers, replayed, duplicates, descriptors, resident_pages}' "rank$rank.at50" "rank$rank.at200"
  done
}

case_tasks_on_tokio_go_on_when_a_rail_drops() {
  need "$BML_BIN/examples/farm"
  two_hosts 2
  start_job a b -- BML_MCA_bml_show_traffic=true "$BML_BIN/examples/farm" 500
  eventually grep -qs '^about 450 batches' rank0.out
  break_rail drop 0
  wait_job
  expect_text rank0.out 'below 25000000 add up to 312499987500000$'
  expect_text rank0.out '^rank 1: failover'
  expect_text rank0.err 'tcp:rail1 sent [0-9]{8,} bytes'
}

run_cases "$@"
