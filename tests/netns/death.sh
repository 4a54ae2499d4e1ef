#!/usr/bin/env bash
# A peer that has died is given up soon, and one that a firewall hides is not.
# It mostly waits.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"
# shellcheck source=tests/faults.sh
source "$TESTS/faults.sh"
# shellcheck source=tests/liveness.sh
source "$TESTS/liveness.sh"

TIME_LIMIT=60
# Far below the 20 s that refusals take, with room for a busy machine.
readonly SOON=8000

# refuse MATCH [REJECTION]: host b turns such packets away.
refuse() {
  need nft
  filter b wall "$1 meta l4proto tcp counter reject with ${2:-tcp reset}" ''
}

stop_refusing() {
  on b nft list table inet faultwall >wall
  expect_text wall 'counter packets [1-9]'
  on b nft delete table inet faultwall
}

expect_survival() {
  wait_job 0
  expect_json rank0.out '[.rails[] | select(.name | startswith("tcp:rail")).received] | add > 0'
}

kill_rank1() {
  kill -KILL "${PID[rank1]}"
  await rank1 failure
}

# expect_death_within LEAST MOST REGEX: rank 0 asks for rank 1, and is told within those milliseconds.
expect_death_within() {
  local began took
  began=$(milliseconds)
  touch go
  await rank0 failure
  took=$(($(milliseconds) - began))
  echo "rank 0 was told after $took ms"
  ((took >= $1 && took < $2)) || fail "that is not within $1 to $2 ms"
  expect_text rank0.err "^Error: rank 1 on . has gone without a goodbye; tried .*$3"
}

case_a_firewall_resets_everything_for_ten_seconds() {
  two_hosts 2
  start_liveness a b -- wait
  refuse ''
  touch go
  sleep 10
  stop_refusing
  expect_survival
  expect_json rank0.out '.faults > 0'
}

case_a_firewall_refuses_first_contact() {
  two_hosts 1
  start_liveness a b -- late
  refuse ''
  touch go
  sleep 5
  stop_refusing
  expect_survival
}

case_a_firewall_rejects_by_icmp() {
  two_hosts 1
  start_liveness a b -- wait
  refuse '' 'icmp port-unreachable'
  touch go
  sleep 3
  stop_refusing
  expect_survival
}

case_refusals_alone_take_the_refusal_timeout() {
  two_hosts 2
  export BML_MCA_bml_refusal_timeout=3s
  start_liveness a b -- wait
  break_rail drop 1
  refuse 'iifname rail0'
  expect_death_within 3000 15000 'refused.*a firewall has refused it for 3s \(bml_refusal_timeout\)'
}

case_a_stopped_peer_survives_a_firewall_on_one_rail() {
  two_hosts 2
  export BML_MCA_bml_refusal_timeout=1s
  start_liveness a b -- wait
  kill -STOP "${PID[rank1]}"
  refuse 'iifname rail0'
  touch go
  sleep 3
  kill -CONT "${PID[rank1]}"
  expect_survival
  stop_refusing
}

killed_beside() {
  need nft
  two_hosts 2
  start_liveness a b -- wait
  break_rail "$1" 0
  # If the ranks speak of it, rank 1 must have read that.
  sleep 1
  kill_rank1
  expect_death_within 0 $SOON 'tcp:rail1 to [^,]*refused'
}

case_a_peer_is_killed_while_one_rail_is_down() { killed_beside down; }
case_a_peer_is_killed_while_one_rail_is_silent() { killed_beside drop; }

# A stopped rank reads nothing, so its death resets its connections, as a firewall could.
killed_under_traffic() {
  two_hosts 2
  export BML_MCA_bml_refusal_timeout=4s
  start_job a b -- "$BML" check --seconds 100 --sizes 8,1M --json
  eventually is_busy rail0
  eventually is_busy rail1
  kill "-$1" "${PID[rank1]}"
  sleep 0.2
  kill -KILL "${PID[rank1]}" 2>/dev/null || true
  await rank1 failure
  await rank0 1
  expect_json rank0.out '.replay.failovers == 0 and ([.events[].kind | select(. != "degraded")] == ["peer_failed"])'
  expect_no_text rank0.err 'failed \(|its firewall'
  expect_count 1 rank0.err 'rank 1 on b has gone without a goodbye'
}

is_busy() { (($(ip -n a -s -j link show "$1" | jq '.[0].stats64.rx.bytes') > 10000000)); }

case_a_killed_peer_is_one_line_and_no_link_is_blamed() { killed_under_traffic KILL; }
case_so_is_one_that_had_unread_data() { killed_under_traffic STOP; }

case_a_rank_that_closes_before_they_have_met_says_goodbye() {
  two_hosts 2
  build_liveness
  start_job a b -- "$PWD/liveness" leave
  await rank1 0
  touch go
  await rank0 failure
  expect_text rank0.err '^Error: rank 1 on b has said goodbye'
  expect_count 1 rank0.err .
  expect_no_text rank1.err .
}

case_a_job_of_one_is_joined_from_another_host_once_it_names_an_interface() {
  two_hosts 1
  build_liveness
  spawn host --on a "$PWD/liveness" host
  eventually test -e rank0.ready
  run_expecting failure guest --on b "$PWD/liveness" guest
  expect_text guest.err 'listens only on loopback, as a job of one .* set btl_tcp_if_include there'
  rm rank0.ready
  spawn named --on a env BML_MCA_btl_tcp_if_include=rail0 "$PWD/liveness" host
  eventually test -e rank0.ready
  run guest --on b "$PWD/liveness" guest
  await named 0
}

case_a_killed_peer_leaves_a_forked_child() {
  two_hosts 1
  start_liveness a b -- wait fork
  kill_rank1
  [[ -n $(ip netns pids b) ]] || fail "the child has gone too"
  expect_death_within 0 $SOON refused
}

# The old connection ends in a reset, so the newcomer's answer is the only evidence.
case_another_endpoint_takes_the_port() {
  need ss
  two_hosts 1
  export BML_MCA_btl_tcp_port_min_v4=7500 BML_MCA_btl_tcp_port_range_v4=1
  start_liveness a b -- wait
  kill -STOP "${PID[rank0]}" "${PID[rank1]}"
  break_rail reset 0
  kill_rank1
  spawn heir --on b "$PWD/liveness" listen
  until [[ $(on b ss -Hltn src 198.18.0.2:7500) ]]; do sleep 0.05; done
  kill -CONT "${PID[rank0]}"
  expect_death_within 0 $SOON 'another endpoint listens there'
}

case_first_contact_waits_for_a_suspended_transport() {
  two_hosts 1
  start_liveness a b -- late tcp
  touch go
  sleep 4.5
  [[ -z $(on b ss -Hltn) ]] || fail "rank 1 still listens"
  touch resume
  expect_survival
}

run_cases "$@"
