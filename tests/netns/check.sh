#!/usr/bin/env bash
# `bml check` across two hosts, started with the BML_* variables.
# It mostly waits.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"

case_two_hosts_use_tcp_and_only_rank_0_prints() {
  two_hosts 1
  start_job a b -- "$BML" check --json
  wait_job
  expect_clean_check rank0.out
  expect_routes rank0.out tcp
  expect_json rank0.out '.hosts == ["a", "b"] and all(.routes[].rails[]; .label == "tcp:rail0")'
  cat rank1.out rank?.err >others
  expect_no_text others .
}

case_each_pair_takes_the_best_that_joins_it() {
  two_hosts 1
  start_job a b a b -- "$BML" check --json
  wait_job
  expect_clean_check rank0.out
  expect_routes rank0.out sm '.from % 2 == .to % 2'
  expect_routes rank0.out tcp '.from % 2 != .to % 2'
}

case_a_link_that_goes_down_is_an_event() {
  two_hosts 2
  start_job a b -- "$BML" check --seconds 8 --json
  eventually has_carried rail0
  ip -n a link set rail0 down
  wait_job
  expect_clean_check rank0.out
  expect_json rank0.out 'any(.events[]; .kind == "failover" and .from == "tcp:rail0" and .to == "tcp:rail1")'
  expect_json rank0.out 'all(.routes[]; .rails | INDEX(.label)
    | .["tcp:rail0"].state != "active" and .["tcp:rail1"].bytes_sent > 0)'
}

has_carried() { (($(ip -n a -json -stats link show "$1" | strict_jq /dev/stdin '.[0].stats64.rx.bytes') > 1000000)); }

run_cases "$@"
