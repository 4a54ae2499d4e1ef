#!/usr/bin/env bash
# A job's ranks find each other, whichever address is the one that works.
# It mostly waits.
# shellcheck source=tests/steps.sh
source "$(dirname "$0")/../steps.sh"
# shellcheck source=tests/networks.sh
source "$TESTS/networks.sh"
TIME_LIMIT=60

ACROSS='(.from < 2) != (.to < 2)'

# expect_job_over RAIL: two ranks on each host, all of which talk.
expect_job_over() {
  start_job a a b b -- "$RANK" exchange --all-pairs
  finish_quietly
  expect_carriers "$1" "$ACROSS"
}

case_the_real_network_is_a_bridge_behind_15() {
  two_hosts 1
  each_host dead_bridges 15
  each_host bridge_rail 0
  expect_job_over tcp:real
}

case_the_real_network_is_a_bridge_behind_more_than_there_is_room_for() {
  two_hosts 1
  each_host dead_bridges 30
  each_host bridge_rail 0
  expect_job_over tcp:real
}

case_the_shared_subnet_is_a_ports_third() {
  two_hosts 1
  each_host private_subnets 0 2
  expect_job_over tcp:rail0
}

case_an_error_names_the_addresses_that_had_no_room() {
  two_hosts 1
  each_host private_subnets 0 8
  start_job a b -- "$RANK" exchange
  wait_job failure
  expect_text rank0.err 'rank 1 had no room for rail0 198\.18\.0\.2; .*btl_tcp_if_include'

  export BML_MCA_btl_tcp_if_include=198.18.0.0/24
  expect_job_over tcp:rail0
}

case_the_one_address_is_on_loopback() {
  two_hosts 1
  each_host address_on_loopback 0
  expect_job_over tcp:lo

  # Bridges give the host other addresses, which are no use.
  each_host dead_bridges 1
  ip -n b address flush dev dead0
  ip -n b address add 198.19.0.1/24 dev dead0
  expect_job_over tcp:lo
}

# Host b reaches host a through a router that translates its address, and lets nothing else in.
behind_nat() {
  local host
  for host in a b router; do add_host $host; done
  ip -n router -batch - <<<'link add outer up type veth peer name rail0 netns a
    link add inner up type veth peer name rail0 netns b
    address add 198.18.0.254/24 dev outer
    address add 198.19.0.254/24 dev inner'
  ip -n a -batch - <<<'link set rail0 up
    address add 198.18.0.1/24 dev rail0
    route add default via 198.18.0.254'
  ip -n b -batch - <<<'link set rail0 up
    address add 198.19.0.2/24 dev rail0
    route add default via 198.19.0.254'
  on router sysctl -qw net.ipv4.ip_forward=1
  on router nft -f - <<<'table inet faultnat {
    chain out { type nat hook postrouting priority 100; oifname outer masquerade; }
    chain through { type filter hook forward priority 0; iifname outer ct state new counter drop; }
  }'
  for host in a b router; do eventually all_links_are_up $host; done
  JOB_ROOT=198.18.0.1:7400
}

# expect_heard [OPTION...]: rank 2 on host a sends first, and rank 4 on host b waits on any source.
# Rank 4 has a live peer on its own host, and rank 2 is not the first that it would try.
expect_heard() {
  hold stand_by
  start_job a a a a b b -- "$RANK" anyone --from 2 --to 4 --friend 5 "$@"
  eventually test -s rank4.out
  rm hold.stand_by
  finish_quietly
  expect_json rank4.out '.heard_from == 2'
  expect_carriers tcp:rail0 '.from == 4 and .to == 2'
}

case_a_rank_behind_nat_waits_on_any_source() {
  behind_nat
  expect_heard
  expect_dropped router nat
}

case_a_rank_closes_as_soon_as_it_has_sent_to_one_behind_nat() {
  behind_nat
  expect_heard --leave
  expect_dropped router nat
}

case_a_rank_whose_host_takes_no_calls_waits_on_any_source() {
  two_hosts 1
  filter b calls 'iifname rail0 tcp flags == syn counter drop' ''
  expect_heard
  expect_dropped b calls
}

run_cases "$@"
