#!/usr/bin/env bash
# The addresses, firewalls and strangers that ordinary clusters have.
# It mostly waits.
# shellcheck source=tests/steps.sh
source "$(dirname "$0")/../steps.sh"

ACROSS='(.from < 2) != (.to < 2)'
WITHIN='(.from < 2) == (.to < 2)'

# dead_end HOST NAME ADDRESS: an interface that is up, with nothing behind it.
dead_end() {
  ip -n "$1" link add "$2" up type bridge
  ip -n "$1" link add "$2-in" type veth peer name "$2-out"
  ip -n "$1" link set "$2-in" up master "$2"
  ip -n "$1" link set "$2-out" up
  ip -n "$1" address add "$3" dev "$2"
  eventually link_is_up "$1" "$2"
}

# With these, a rank that waited for any dial to end would outlast the case.
forbid_delay() { export BML_MCA_bml_connect_timeout=3600s BML_MCA_bml_peer_timeout=7200s; }

listeners() { on "$1" ss -Hltnp | awk -v pid="pid=${PID[$2]}," 'index($0, pid) { print $4 }' | sort; }

all_pairs() { start_job "$@" -- "$RANK" exchange --all-pairs; }

case_bridges_that_lead_nowhere_cost_nothing() {
  two_hosts 1
  forbid_delay
  dead_end a docker0 198.19.0.1/24
  dead_end b docker0 198.19.0.1/24
  # These two look like neighbours, and only a handshake can show that they are not.
  dead_end a virbr0 198.19.1.1/24
  dead_end b virbr0 198.19.1.2/24
  all_pairs a a b b
  finish_quietly
  expect_carriers tcp:rail0 "$ACROSS"
  expect_json job.json '[.[].peers[].rails[] | select(.name == "tcp:virbr0")]
    | length == 8 and all(.state == "idle" or .state == "down")'
  expect_json job.json 'all(.[].peers[].rails[]; .name != "tcp:docker0")'
}

# Rank 0 does not know that its own host has rank 2's address, where rank 1 has the same port.
case_a_local_rank_that_answers_on_a_remote_address_is_passed_over() {
  two_hosts 2
  forbid_delay
  dead_end a twin 198.18.0.2/32
  filter a count 'iifname lo ip daddr 198.18.0.2 tcp dport 5000 tcp flags == syn counter' ''
  JOB_ROOT=198.18.1.1:7400 JOB_SIZE=3
  export BML_MCA_btl_tcp_port_range_v4=1 BML_MCA_btl_tcp_if_include='rail*'
  local command=("$RANK" exchange --all-pairs --rounds 3)
  hold end
  start_rank 0 3 a BML_MCA_btl_tcp_port_min_v4=5001 "${command[@]}"
  start_rank 1 3 a BML_MCA_btl_tcp_port_min_v4=5000 BML_MCA_btl_tcp_if_include=twin,rail1 "${command[@]}"
  start_rank 2 3 b BML_MCA_btl_tcp_port_min_v4=5000 "${command[@]}"
  reached end
  eventually has_dialled_the_twin
  listeners a rank1 >listening
  expect_text listening '^198.18.0.2:5000$'
  release end
  finish_quietly
  expect_carriers tcp:rail1 '.from == 2 or .to == 2'
}

has_dialled_the_twin() { [[ $(on a nft list table inet faultcount) =~ packets\ [1-9] ]]; }

case_loopback_serves_only_its_own_host_whatever_is_excluded() {
  two_hosts 1
  dead_end a docker0 198.19.0.1/24
  export BML_MCA_btl=tcp BML_MCA_btl_tcp_if_exclude=docker0
  all_pairs a a b b
  finish_quietly
  expect_carriers tcp:lo "$WITHIN"
  expect_carriers tcp:rail0 "$ACROSS"
  expect_json job.json '.[0].peers[] | select(.rank == 2) | [.rails[].name] == ["tcp:rail0"]'
}

case_an_included_interface_is_the_only_one_listened_on() {
  two_hosts 2
  export BML_MCA_btl=tcp BML_MCA_btl_tcp_if_include=rail1
  hold end
  all_pairs a a b b
  reached end
  listeners a rank1 >listening
  expect_count 1 listening .
  expect_text listening '^198.18.1.1:'
  release end
  finish_quietly
  expect_carriers tcp:rail1
}

# expect_connections REGEX: runs a job, all of whose connections between the hosts are to such peers.
expect_connections() {
  hold end
  all_pairs a a b b
  reached end
  on a ss -Htn state established | awk '$4 !~ /^(127\.|\[::1\])/ { print $4 }' >connections
  expect_text connections .
  expect_count "$(wc -l <connections)" connections "$1"
  release end
  finish_quietly
  expect_carriers tcp:rail0 "$ACROSS"
}

case_either_address_family_serves_and_link_local_addresses_are_left() {
  two_hosts 2
  forbid_delay
  local host number=1
  for host in a b; do
    ip -n $host -4 address flush dev rail1
    ip -n $host address add "169.254.0.$number/16" scope link dev rail1
    ip -n $host address add "fe80::$number/64" dev rail0 nodad
    ip -n $host address add "fe80::$number/64" dev rail1 nodad
    ip -n $host address add "2001:db8::$((number++))/64" dev rail0 nodad
  done
  expect_connections '^(198\.18\.0\.2|\[2001:db8::2\])'

  on b sysctl -qw net.ipv6.conf.all.disable_ipv6=1
  expect_connections '^198\.18\.0\.2'
  on a sysctl -qw net.ipv6.conf.all.disable_ipv6=1
  expect_connections '^198\.18\.0\.2'

  number=1
  for host in a b; do
    on $host sysctl -qw net.ipv6.conf.all.disable_ipv6=0
    ip -n $host -4 address flush dev rail0
    ip -n $host -4 address flush dev rail1
    ip -n $host address add "2001:db8::$((number++))/64" dev rail0 nodad
  done
  JOB_ROOT='[2001:db8::1]:7400'
  expect_connections '^\[2001:db8::2\]'
}

case_a_small_port_range_is_shared_and_then_named() {
  two_hosts 2
  local host port
  for host in a b; do
    filter $host wall 'iifname "rail*" tcp flags == syn tcp dport != { 5000-5005, 7400 } drop' ''
    for port in 5000 5001 5003 5004; do
      mkdir "$host$port"
      touch "$host$port/hold.start"
      spawn "$host$port" --on $host -C "$host$port" BML_MCA_btl_tcp_if_include=rail1 \
        BML_MCA_btl_tcp_port_min_v4=$port BML_MCA_btl_tcp_port_range_v4=1 "$RANK" exchange
    done
  done
  eventually count_is 8 find . -name rank0.start
  export BML_MCA_btl_tcp_port_min_v4=5000 BML_MCA_btl_tcp_port_range_v4=6
  hold end
  all_pairs a a b b
  reached end
  { listeners b rank2 | sed 's/.*://' | sort -u && listeners b rank3 | sed 's/.*://' | sort -u; } >ports
  [[ $(sort ports | xargs) == '5002 5005' ]] || fail "the ranks listen on $(xargs <ports)"
  release end
  finish_quietly

  all_pairs a b b b
  wait_job failure
  expect_text rank0.err 'rank [123]: tcp failed in init: no free port in 5000-5005 .*btl_tcp_port_range_v4'
}

case_a_rail_that_is_silent_from_the_start_is_passed_over() {
  two_hosts 2
  forbid_delay
  filter b rail0 'tcp dport 7400 accept; tcp sport 7400 accept; iifname rail0 meta l4proto tcp counter drop' ''
  all_pairs a a b b
  finish_quietly
  expect_carriers tcp:rail1 "$ACROSS"
  on b nft list table inet faultrail0 >dropped
  expect_text dropped 'packets [1-9]'
}

case_with_every_rail_silent_from_the_start_the_error_lists_each_attempt() {
  two_hosts 2
  export BML_MCA_bml_peer_timeout=2s
  hold start
  start_job a b -- "$RANK" exchange
  reached start
  break_rail drop 0
  break_rail drop 1
  release start
  wait_job failure
  expect_count 1 rank0.err 'rank 1 on b'
  expect_text rank0.err 'tried tcp:rail0 to 198.18.0.2:[0-9]+ \(.+\), tcp:rail1 to 198.18.1.2:[0-9]+ \(.+\); check .*firewall'
}

connections() { ss -H "$@" state established; }
sm_connections() { connections -x | grep bml-sm; }

# Each connection has two ends, and there are 15 pairs.
dials_have_crossed() { (($(connections -tn | wc -l) > 30)); }

# With no progress thread, a rank answers few dials before it has made all its own.
case_crossing_dials_leave_one_connection() {
  need_namespaces
  local transport
  for transport in tcp sm; do
    hold sent end
    start_local_job 6 BML_MCA_btl=$transport BML_MCA_bml_progress_thread=false \
      BML_MCA_bml_connect_timeout=100s "$RANK" exchange --all-pairs
    reached sent
    [[ $transport == sm ]] || eventually dials_have_crossed
    release sent
    reached end
    [[ $transport == sm ]] || eventually count_is 30 connections -tn
    [[ $transport == tcp ]] || eventually count_is 15 sm_connections
    release end
    finish_quietly
    expect_carriers "$(rail_of $transport)"
  done
}

# visit NAME BYTES: sends them to rank 1's port, and ends when that closes the connection.
visit() {
  # shellcheck disable=SC2016
  spawn "$1" --on a bash -c 'exec 3<>/dev/tcp/198.18.0.2/5000; printf "$0" >&3; cat <&3 || true' "$2"
}

case_strangers_are_closed_while_the_job_goes_on() {
  two_hosts 1
  export BML_MCA_btl_tcp_port_min_v4=5000 BML_MCA_btl_tcp_port_range_v4=1
  export BML_MCA_btl_tcp_greeting_timeout=3s

  # Another job, whose rank 1 dies and leaves its port to ours.
  mkdir other
  touch other/hold.start
  local rank hosts=(a b) name
  for rank in 0 1; do
    spawn other$rank --on "${hosts[rank]}" -C other BML_RANK=$rank BML_SIZE=2 BML_JOB_KEY=other \
      BML_ROOT=198.18.0.1:7401 BML_MCA_btl_tcp_port_min_v4=$((5001 - rank)) \
      BML_MCA_bml_peer_timeout=3s "$RANK" exchange
  done
  eventually count_is 2 find other -name 'rank*.start'
  kill -KILL "${PID[other1]}"
  await other1 failure

  start_stream --sizes 8,100k
  rm other/hold.start
  visit http 'GET / HTTP/1.1\r\n\r\n'
  visit wrong '\x16\x03\x01'
  visit partial bml
  visit silent ''
  until_grown 1 .messages 100
  for name in http wrong partial silent; do
    await $name
    expect_no_text $name.out .
  done
  await other0 failure
  expect_text other0.err 'rank 1 on b .*tcp:rail0 to 198.18.0.2:5000'
  finish_stream
  for rank in 0 1; do
    expect_no_text rank$rank.err WARN
    expect_json rank$rank.json 'any(.events[]; .kind != "peer_closed") | not'
  done
}

run_cases "$@"
