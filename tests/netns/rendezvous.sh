#!/usr/bin/env bash
# The forms that BML_ROOT may take, between two hosts.
# It mostly waits.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"

GATHER=$BML_BIN/all-gather

listening() { on a ss -Hltn >sockets && [[ -s sockets ]]; }

gather_across() {
  start_job a b b a -- "$GATHER" 1000 2
  wait_job
  expect_json rank0.out '.size == 4 and (.local | not)'
}

case_an_address_is_the_only_one_listened_on() {
  two_hosts 2
  gather_across
  start_rank 0 2 a "$GATHER" 1 1
  eventually listening
  expect_count 1 sockets .
  expect_text sockets " $JOB_ROOT "
}

case_ipv6_only() {
  two_hosts 1
  ip -n a -4 address flush dev rail0
  ip -n b -4 address flush dev rail0
  ip -n a address add fd00::1/64 dev rail0 nodad
  ip -n b address add fd00::2/64 dev rail0 nodad
  JOB_ROOT='[fd00::1]:7400' gather_across
  echo 'fd00::1 six' >>/etc/hosts
  JOB_ROOT=six:7400 gather_across
}

# Debian maps a host's own name to 127.0.1.1.
case_a_name_that_is_loopback_on_its_own_host() {
  two_hosts 1
  echo '127.0.1.1 a' >hosts-of-a
  JOB_ROOT=a:7400
  # shellcheck disable=SC2016
  start_rank 0 2 a sh -ec 'mount --bind hosts-of-a /etc/hosts; exec "$0" 1 1' "$GATHER"
  start_rank 1 2 b "$GATHER" 1 1
  await rank0
  await rank1
  expect_json rank0.out '.size == 2 and (.local | not)'
}

case_rank_0_on_the_wrong_host_says_so() {
  two_hosts 1
  start_rank 0 2 b "$GATHER" 1 1
  await rank0 failure
  expect_text rank0.err "BML_ROOT must be an address of rank 0's host"
}

case_a_firewall_ends_in_a_timeout() {
  need nft
  two_hosts 1
  on a nft 'table inet wall { chain in { type filter hook input priority 0; iif rail0 drop; }; }'
  start_job a b -- BML_MCA_bml_boot_timeout=3s "$GATHER" 1 1
  wait_job failure
  expect_text rank0.err 'rank 1 did not arrive'
  expect_text rank1.err 'rank 0, .* no firewall blocks the port'
}

case_addresses_that_are_still_tentative_are_waited_for() {
  two_hosts 1
  ip -n a -4 address flush dev rail0
  ip -n b -4 address flush dev rail0
  # Detection of duplicates takes a second for each probe, and ends later on the dialling side.
  on a sysctl -qw net.ipv6.conf.rail0.dad_transmits=2
  on b sysctl -qw net.ipv6.conf.rail0.dad_transmits=4
  ip -n a address add fd00::1/64 dev rail0
  ip -n b address add fd00::2/64 dev rail0
  JOB_ROOT='[fd00::1]:7400' start_job a b -- "$BML" check --json --sizes 8
  wait_job
  expect_clean_check rank0.out
}

case_addresses_that_come_a_moment_late_are_waited_for() {
  two_hosts 1
  JOB_ROOT=198.18.7.1:7400 start_job a b -- "$GATHER" 1 1
  sleep 1
  ip -n a address add 198.18.7.1/24 dev rail0
  ip -n b address add 198.18.7.2/24 dev rail0
  wait_job
}

case_an_address_that_stays_tentative_is_named() {
  two_hosts 1
  ip -n b address add fd00::1/64 dev rail0 nodad
  ip -n a address add fd00::1/64 dev rail0
  JOB_ROOT='[fd00::1]:7400' start_rank 0 2 a BML_MCA_bml_boot_timeout=1s "$GATHER" 1 1
  await rank0 failure
  expect_text rank0.err 'still tentative .*no other host has it'
}

# Rank 0 has its own copy of the result long before the link has carried rank 1's.
case_rank_0_may_exit_after_its_last_exchange() {
  need tc
  two_hosts 1
  on a sysctl -qw net.ipv4.tcp_wmem='4096 16384 16384'
  tc -n a qdisc add dev rail0 root tbf rate 1mbit burst 16k latency 1s
  start_job a b -- "$GATHER" 200000 1 exit
  wait_job
}

# Each connection takes over 4.5 s to be answered, as behind a long queue.
case_a_link_that_is_slow_to_connect_gets_through() {
  need nft
  two_hosts 1
  on a nft 'table inet slow {
    set young { type inet_service; flags dynamic, timeout; timeout 4500ms; }
    set seen { type inet_service; flags dynamic; }
    chain in { type filter hook input priority 0;
      iif rail0 tcp flags syn tcp sport != @seen add @young { tcp sport } add @seen { tcp sport }
      iif rail0 tcp sport @young drop
    }
  }'
  start_job a b -- BML_MCA_bml_boot_timeout=60s "$GATHER" 1 1
  wait_job
}

run_cases "$@"
