#!/usr/bin/env bash
# Messages that wait for a receive share one budget, cost little, and give their memory back.
# shellcheck source=tests/habits.sh
source "$(dirname "$0")/../habits.sh"
TIME_LIMIT=60
readonly MIB=1048576

# all_wait RANKS OPTION...: every send completes before rank 0 receives anything.
all_wait() {
  hold receive sent
  start_local_job "$1" "$RANK" backlog "${@:2}"
  reached receive 0
  # shellcheck disable=SC2046
  reached sent $(seq $(($1 - 1)))
  release receive
  release sent
  finish_quietly
}

case_small_messages_wait_in_little_memory_which_is_given_back() {
  all_wait 9 --len 8 --count 300000 --shrink
  expect_carriers sm:memory '.from == 0'
  expect_json rank0.out '.received == 2400000 and .grown_kib * 1024 < 100 * .received'
  expect_json rank0.out '.kept_kib <= .grown_kib / 4'
}

a_sender_has_warned() {
  kill -0 "${PID[rank0]}" 2>/dev/null || fail "the receiver ended"
  grep -q . rank[1-8].err
}

case_in_a_small_address_space_senders_wait_and_say_why() {
  local rank
  hold receive
  start_local_job 9 prlimit --as=$((128 * MIB)) "$RANK" backlog --len 8 --count 300000
  reached receive 0
  eventually a_sender_has_warned
  release receive
  wait_job 0
  expect_json rank0.out '.received == 2400000'
  for rank in {0..8}; do
    [[ -s rank$rank.err ]] || continue
    expect_count 1 "rank$rank.err" .
    expect_text "rank$rank.err" 'warning: .*bml_unexpected_budget'
  done
}

case_by_default_one_peer_has_no_limit_of_its_own() {
  for BML_MCA_btl in sm tcp; do
    export BML_MCA_btl
    all_wait 2 --len 8k --count 4096
    expect_json rank0.out '.received == 4096'
  done
}

# overtake SENDERS OPTION...: barriers and one more rank's message get through while sends wait.
overtake() {
  start_local_job $(($1 + 2)) "$RANK" overtake "${@:2}"
  wait_job 0
  gather
  expect_json job.json 'all(.events == [])'
}

# A send that has completed has left its payload with the receiver, or on the way there.
case_one_peer_can_use_most_of_the_budget_and_keeps_the_rest() {
  export BML_MCA_bml_unexpected_budget=16M
  for BML_MCA_btl in sm tcp; do
    export BML_MCA_btl
    overtake 1 --len 8k --count 8192 --held 9M
    expect_json rank0.out ".held[0] <= 16 * $MIB and .peak_kib < 48 * 1024"
    expect_json rank1.out ".unfinished * 8192 >= 48 * $MIB"
    expect_no_text job.log .
  done
}

case_all_peers_together_stay_within_the_budget() {
  export BML_MCA_bml_unexpected_budget=16M
  overtake 4 --len 8k --count 2048 --held 9M
  expect_json rank0.out "(.held | add) <= 16 * $MIB and .peak_kib < 48 * 1024"
  expect_json job.json "(map(.unfinished?) | add) * 8192 >= 48 * $MIB"
  expect_no_text job.log .
}

case_small_messages_past_the_budget_hold_up_nobody_else() {
  export BML_MCA_bml_unexpected_budget=1M
  overtake 1 --len 8 --count 150000 --held 8k
  expect_json rank0.out ".held[0] <= $MIB"
  expect_json rank1.out ".unfinished >= 150000 - $MIB / 8"
}

case_a_limit_on_payload_binds_for_each_peer_if_it_is_set() {
  export BML_MCA_bml_unexpected_limit=1M
  overtake 2 --len 8k --count 512 --held 1200k
  expect_json rank0.out "all(.held[]; . <= $MIB)"
  expect_json job.json '.[1].unfinished >= 384 and .[2].unfinished >= 384'
}

case_a_limit_on_messages_binds_for_each_peer_if_it_is_set() {
  export BML_MCA_bml_unexpected_messages=1024
  overtake 2 --len 8 --count 5000 --held 12000
  expect_json rank0.out 'all(.held[]; . <= 8 * 1024)'
  expect_json job.json '.[1].unfinished >= 5000 - 1024 and .[2].unfinished >= 5000 - 1024'
}

case_clients_that_come_and_go_leave_nothing_behind() {
  build_habits
  start_local_job 2 ./habits churn 1500
  wait_job 0
  expect_json rank1.out '.numbers_reused == 0 and .old_numbers_working == 0'
  expect_json rank1.out '.bytes_a_client < 512'
}

run_cases "$@"
