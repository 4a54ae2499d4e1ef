#!/usr/bin/env bash
# `bml check` names the bad port of a cluster, and no other.
# It mostly waits.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"
source "$TESTS/faults.sh"
source "$TESTS/networks.sh"

# cluster HOSTS RAILS: node1, node2, ..., with ethN at 198.18.N.HOST on a switch for each N. They
# start their job over eth0.
cluster() {
  need jq nft tc
  local host rail
  HOSTS=()
  for ((host = 1; host <= $1; host++)); do
    add_host "node$host"
    HOSTS+=("node$host")
  done
  for ((rail = 0; rail < $2; rail++)); do
    ip link add "switch$rail" up type bridge
    for ((host = 1; host <= $1; host++)); do
      ip link add "port$rail-$host" up master "switch$rail" type veth peer name "eth$rail" netns "node$host"
      ip -n "node$host" address add "198.18.$rail.$host/24" dev "eth$rail"
      ip -n "node$host" link set "eth$rail" up
    done
    for host in "${HOSTS[@]}"; do eventually link_is_up "$host" "eth$rail"; done
  done
  JOB_ROOT=198.18.0.1:7400
}

# check STATUS OPTION...: on all the hosts. Its own messages are few, so they find nothing.
check() {
  start_job "${HOSTS[@]}" -- "$BML" check --sizes 8,4k "${@:2}"
  wait_job "$1"
}

kill_port() { filter "$1" "$2" "iifname $2 counter drop" "oifname $2 drop"; }
slow_port() { tc -n "$1" qdisc add dev "$2" root tbf rate 4mbit burst 32k latency 400ms; }
lose_on_port() { filter "$1" "$2" "iifname $2 meta l4proto tcp numgen inc mod 16 == 0 counter drop" ''; }
corrupt_port() { alter "$1" 900 "iifname $2 meta length > 1200 numgen inc mod 8 == 0"; }

expect_throttled() {
  tc -n "$1" -s qdisc show dev "$2" >shaper
  expect_text shaper 'overlimits [1-9]'
}

# expect_blamed JSON: the host, module and kind of each entry.
expect_blamed() {
  expect_clean_check rank0.out
  expect_json rank0.out "[.degraded[] | [.host, .module, .kind]] == $1"
  expect_json rank0.out '.verdict == if .degraded == [] then "OK" else "DEGRADED" end'
}

case_a_healthy_cluster_has_every_port_measured_and_none_blamed() {
  cluster 4 2
  HOSTS+=(node1)
  check 0 --strict --json
  expect_blamed '[]'
  expect_json rank0.out '[.ports[] | select(.module | test("eth"))] | length == 8'
  expect_json rank0.out 'all(.ports[]; .bytes_checked > 0 and .bytes_per_second > 0 and .round_trip_us > 0)'
  # No message has touched the standby behind shared memory.
  expect_json rank0.out 'any(.ports[]; .module == "tcp:lo")
    and all(.routes[].rails[] | select(.label == "tcp:lo"); .bytes_sent == 0)'
}

case_a_dead_a_slow_a_lossy_and_a_corrupting_port_are_each_named_once() {
  cluster 4 3
  kill_port node2 eth1
  slow_port node3 eth1
  lose_on_port node4 eth2
  corrupt_port node1 eth2
  check 0 --json
  expect_dropped node2 eth1
  expect_throttled node3 eth1
  expect_dropped node4 eth2
  expect_altered node1
  expect_blamed '[["node1", "tcp:eth2", "corrupting"], ["node2", "tcp:eth1", "silent"],
    ["node3", "tcp:eth1", "slow"], ["node4", "tcp:eth2", "lossy"]]'
  expect_json rank0.out '.degraded[1] | .peers == ["node1", "node3", "node4"] and .certain'
}

case_the_verdict_names_a_port_that_drops_everything_and_strict_fails() {
  cluster 4 2
  HOSTS+=(node3 node4)
  kill_port node3 eth1
  check 1 --strict
  expect_dropped node3 eth1
  expect_text rank0.out '^DEGRADED: node3 eth1 \(tcp\): no answer'
  expect_count 1 rank0.out 'node3'
  expect_text rank0.out 'rails to node1, node2, node4\. Check the cable'
  expect_text rank0.out '^60 of 60 messages arrived'
}

case_the_only_port_of_a_host_is_compared_with_those_of_the_others() {
  cluster 4 1
  slow_port node4 eth0
  check 0 --json
  expect_throttled node4 eth0
  expect_blamed '[["node4", "tcp:eth0", "slow"]]'
}

case_two_hosts_cannot_tell_which_end_drops() {
  cluster 2 2
  kill_port node2 eth1
  check 0 --json
  expect_dropped node2 eth1
  expect_blamed '[["node1", "tcp:eth1", "silent"], ["node2", "tcp:eth1", "silent"]]'
  expect_json rank0.out '[.degraded[] | [.peers, .certain]] == [[["node2"], false], [["node1"], false]]'
}

# Each port has a subnet of its own, so every port of one host reaches every port of another.
case_a_dead_port_behind_a_router_is_named() {
  local host rail
  cluster 2 2
  echo 1 >/proc/sys/net/ipv4/ip_forward
  for host in 1 2; do
    for rail in 0 1; do
      ip link set "port$rail-$host" nomaster
      ip address add "198.19.$host$rail.1/24" dev "port$rail-$host"
      ip -n "node$host" -batch - <<<"address flush dev eth$rail
        address add 198.19.$host$rail.2/24 dev eth$rail
        route add 198.19.0.0/16 via 198.19.$host$rail.1 dev eth$rail metric $rail"
    done
  done
  JOB_ROOT=198.19.10.2:7400
  kill_port node2 eth1
  check 0 --json --mca bml_connect_timeout 2s
  expect_dropped node2 eth1
  expect_clean_check rank0.out
  expect_json rank0.out 'any(.degraded[]; .host == "node2" and .module == "tcp:eth1")
    and all(.degraded[]; .module == "tcp:eth1")'
}

case_a_named_interface_that_is_down_is_degraded_without_a_module() {
  cluster 2 2
  ip -n node2 address flush dev eth1
  ip -n node2 link set eth1 down
  check 0 --json --mca btl_tcp_if_include eth0,eth1
  expect_blamed '[["node2", "tcp:eth1", "down"]]'
  expect_json rank0.out '.degraded[0] | .cause == "eth1 is down" and .peers == ["node1"]'
  check 0 --json --strict
  expect_blamed '[]'
}

case_a_cable_that_was_pulled_before_the_start_is_named() {
  cluster 2 2
  ip link set port1-2 down
  eventually has_no_carrier node2 eth1
  check 0 --json
  expect_blamed '[["node2", "tcp:eth1", "down"]]'
}

has_no_carrier() { [[ $(ip -n "$1" -brief link show "$2") =~ DOWN.*NO-CARRIER ]]; }

case_bridges_that_lead_nowhere_are_not_degraded() {
  two_hosts 1
  each_host dead_bridges 2
  start_job a b -- "$BML" check --strict --json --sizes 8 --seconds 1 --mca bml_connect_timeout 300ms
  wait_job
  expect_blamed '[]'
  expect_json rank0.out 'any(.routes[].rails[]; .label == "tcp:dead0")'
}

case_a_transport_that_fails_at_the_start_is_named() {
  cluster 2 2
  check 0 --json --mca bml_inject tcp/eth1:add_procs@1
  expect_blamed '[["node2", "tcp:eth1", "down"]]'
}

case_hostile_names_stay_text() {
  cluster 2 2
  local name=$'<e&\e[2J>'
  ip -n node2 link set eth1 down
  ip -n node2 link set eth1 name "$name"
  ip -n node2 link set "$name" up
  eventually link_is_up node2 "$name"
  on node2 python3 -c 'import socket; socket.sethostname("<b>\x1b[31m\nOK: ")'
  corrupt_port node1 eth1
  check 0 --plot plot.svg --sizes 1M
  expect_altered node1
  expect_text rank0.out '^DEGRADED: '
  expect_text rank0.out '<b>.*<e&'
  expect_no_text rank0.out '^OK|[[:cntrl:]]'
  expect_no_text plot.svg '<b>|<e&|[[:cntrl:]]'
  python3 -c 'import xml.dom.minidom as xml; xml.parse("plot.svg")'
}

run_cases "$@"
