#!/usr/bin/env bash
# Rails that share a subnet, and rails that can cross from one subnet to another.
# It mostly waits.
# shellcheck source=tests/steps.sh
source "$(dirname "$0")/../steps.sh"
# shellcheck source=tests/roaming.sh
source "$TESTS/roaming.sh"

export BML_MCA_btl=tcp

# plug HOST RAIL SWITCH ADDRESS: the cable's far end is HOST-RAIL, on the host "net".
plug() {
  ip -n net link add "$1-$2" up master "$3" type veth peer name "$2" netns "$1"
  ip -n "$1" address add "$4" dev "$2"
  ip -n "$1" link set "$2" up
  eventually link_is_up "$1" "$2"
  tc -n "$1" qdisc replace dev "$2" root tbf rate 200mbit burst 256k latency 20ms
}

pull_cable() { ip -n net link set "$1-$2" down; }

# switches COUNT: hosts a and b, and a router with that many switches. It is 198.18.N.254 on each.
switches() {
  local n
  add_host a
  add_host b
  add_host net
  on net sysctl -qw net.ipv4.ip_forward=1
  for ((n = 0; n < $1; n++)); do
    ip -n net link add "switch$n" up type bridge
    ip -n net address add "198.18.$n.254/24" dev "switch$n"
  done
  JOB_ROOT=198.18.0.1:7400
}

two_routed_subnets() {
  local host number=0 n
  switches 2
  for host in a b; do
    number=$((number + 1))
    on $host sysctl -qw net.ipv4.conf.{all,default}.rp_filter=2
    for n in 0 1; do
      plug $host "rail$n" "switch$n" "198.18.$n.$number/24"
      ip -n $host route add default via "198.18.$n.254" metric $((n + 1))
    done
  done
}

one_subnet() {
  switches 1
  on a sysctl -qw net.ipv4.conf.{all,default}.rp_filter=0 "$@"
  on b sysctl -qw net.ipv4.conf.{all,default}.rp_filter=0 "$@"
  plug a rail0 switch0 198.18.0.1/24
  plug a rail1 switch0 198.18.0.11/24
  plug b rail0 switch0 198.18.0.2/24
  plug b rail1 switch0 198.18.0.12/24
}

has_crossed() { [[ -n $(on a ss -Htn state established '( src 198.18.0.1 dst 198.18.1.2 or src 198.18.1.1 dst 198.18.0.2 )') ]]; }

case_a_sound_network_is_not_crossed_even_while_a_rank_is_stopped() {
  two_routed_subnets
  filter net count '' ''
  on net nft add chain inet faultcount through '{ type filter hook forward priority 0; }'
  on net nft add rule inet faultcount through ip saddr 198.18.0.0/24 ip daddr 198.18.1.0/24 counter
  on net nft add rule inet faultcount through ip saddr 198.18.1.0/24 ip daddr 198.18.0.0/24 counter
  start_stream --sizes 8,1M
  kill -STOP "${PID[rank1]}"
  sleep 1.5
  kill -CONT "${PID[rank1]}"
  until_carrying rail1 rail1
  finish_stream
  on net nft list table inet faultcount >routed
  expect_count 2 routed 'packets 0 '
}

case_each_host_loses_another_rail_and_they_cross_over() {
  two_routed_subnets
  start_stream --sizes 8,1M
  ip -n a link set rail0 down
  ip -n b link set rail1 down
  until_carrying rail1 rail0
  has_crossed || fail "no connection joins the two subnets"
  ip -n a link set rail0 up
  until_carrying rail0 rail0
  finish_stream
}

# The routes of a port that has only lost its carrier stay, so plain TCP would not cross over.
case_they_cross_over_when_the_cables_are_pulled() {
  two_routed_subnets
  start_stream --sizes 8,1M
  pull_cable a rail0
  pull_cable b rail1
  until_carrying rail1 rail0
  finish_stream
}

start_on_one_subnet() {
  start_job a b -- "$BML_BIN/stream" --sizes 8,1M
  until_rank 0 '.messages > 10'
}

case_two_ports_on_one_subnet_each_carry_their_own_rail() {
  one_subnet net.ipv4.conf.all.arp_ignore=1 net.ipv4.conf.all.arp_announce=2
  on a "$BML" info --json >report
  expect_no_text report shared_subnet
  start_on_one_subnet
  until_carrying rail1 rail1
  local rail1
  rail1=$(reading 1 '.pairs["tcp:rail1 tcp:rail1"].bytes')
  (($(sent_by a rail1) >= rail1 && $(sent_by net b-rail1) >= rail1)) || fail "rail1's bytes took another port"
  pull_cable a rail0
  until_rank 0 '.failovers > 0'
  until_carrying rail1 rail1
  # Only a pair of unlike ports is left.
  ip -n net link set a-rail0 up
  pull_cable a rail1
  pull_cable b rail0
  until_carrying rail0 rail1
  finish_stream
}

# Each host takes both of the other's addresses to be on its first port, as ARP may well have it.
case_ports_that_answer_for_each_other_still_work_and_bml_info_names_the_setting() {
  one_subnet net.ipv4.conf.all.arp_ignore=0 net.ipv4.conf.all.arp_announce=0
  on a "$BML" info >report
  expect_text report 'rail0 and rail1 share 198.18.0.0/24'
  expect_text report 'net.ipv4.conf.all.arp_ignore=1'
  mislead a b 198.18.0.2 198.18.0.12
  mislead b a 198.18.0.1 198.18.0.11
  start_on_one_subnet
  until_carrying rail1 rail1
  finish_stream
  expect_no_text rank0.err WARN
}

# mislead HOST OTHER ADDRESS...
mislead() {
  local mac address rail
  mac=$(ip -n "$2" -j link show rail0 | jq -r '.[0].address')
  for address in "${@:3}"; do
    for rail in rail0 rail1; do ip -n "$1" neighbour replace "$address" lladdr "$mac" dev $rail nud permanent; done
  done
}

case_ranks_of_one_host_reach_each_others_port_on_one_subnet() {
  one_subnet net.ipv4.conf.all.arp_ignore=1
  JOB_SIZE=2
  start_rank 0 2 a BML_MCA_btl_tcp_if_include=rail0 "$RANK" exchange --all-pairs
  start_rank 1 2 a BML_MCA_btl_tcp_if_include=rail1 "$RANK" exchange --all-pairs
  finish_quietly
  expect_carriers tcp:rail1 '.from == 1'
}

run_cases "$@"
