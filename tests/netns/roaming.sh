#!/usr/bin/env bash
# Interfaces and addresses appear, change, vanish and return under a running job.
# It mostly waits.
# shellcheck source=tests/steps.sh
source "$(dirname "$0")/../steps.sh"
# shellcheck source=tests/roaming.sh
source "$TESTS/roaming.sh"

export BML_MCA_btl=tcp

# Large messages use every active rail. The limit leaves the cores to other scenarios.
start_slow_stream() {
  limit_rail "$1" 200mbit
  start_job a b -- "$BML_BIN/stream" --sizes 8,1M
  until_rank 0 '.messages > 0'
}

case_a_rail_that_is_down_at_the_start_takes_over_later() {
  two_hosts 2
  JOB_ROOT=198.18.1.1:7400
  break_rail down 0
  start_slow_stream 1
  until_rank 0 '.rails["tcp:rail0"]?.state? == "down"'
  mend_rail down 0
  until_carrying rail0 rail0
  expect_no_text rank0.err WARN
  break_rail drop 1
  until_rank 0 '.rails["tcp:rail1"].state != "active"'
  until_carrying rail0 rail0
  finish_stream
}

case_it_takes_over_even_if_the_other_has_died_by_then() {
  two_hosts 2
  JOB_ROOT=198.18.1.1:7400
  break_rail down 0
  start_slow_stream 1
  until_rank 0 '.rails | has("tcp:rail0")'
  until_rank 1 '.rails | has("tcp:rail0")'
  break_rail down 1
  until_rank 0 '[.rails[].state] == ["down", "down"]'
  mend_rail down 0
  until_carrying rail0 rail0
  finish_stream
}

case_a_rail_that_gets_an_excluded_name_is_left() {
  two_hosts 2
  export BML_MCA_btl_tcp_if_exclude='storage*'
  start_stream --sizes 200k
  until_carrying rail0 rail0
  ip -n a -batch - <<<$'link set rail0 down\nlink set rail0 name storage0\nlink set storage0 up'
  until_rank 0 '.rails["tcp:rail0"] | .state == "down"'
  until_carrying rail1 rail1
  sleep 1
  holds 0 '[.rails[] | select(.state != "down")] | length == 1' || fail "it is back: $(<rank0.json)"
  ip -n a -batch - <<<$'link set storage0 down\nlink set storage0 name back\nlink set back up'
  until_carrying back rail0
  finish_stream
}

case_the_only_rail_is_deleted_and_made_again_and_renamed() {
  two_hosts 1
  start_slow_stream 0
  ip -n a link delete rail0
  until_rank 0 '.rails["tcp:rail0"].state == "down"'
  lay_rail rail0 198.18.0
  until_carrying rail0 rail0
  ip -n a -batch - <<<$'link set rail0 down\nlink set rail0 name moved\nlink set moved up'
  until_carrying moved rail0
  ip -n a link delete moved
  lay_rail other 198.18.0
  until_carrying other other
  expect_json rank1.json '.pairs | keys == ["tcp:other tcp:other"]'
  finish_stream
}

case_the_only_rail_changes_its_address_at_either_end() {
  two_hosts 1
  start_slow_stream 0
  readdress a rail0 198.18.0.11/24
  eventually is_connected 198.18.0.11 198.18.0.2
  until_carrying rail0 rail0
  readdress b rail0 198.18.0.12/24
  eventually is_connected 198.18.0.11 198.18.0.12
  until_carrying rail0 rail0
  finish_stream
}

is_connected() { [[ -n $(on a ss -Htn state established src "$1" dst "$2") ]]; }

case_a_second_address_disturbs_no_connection_and_then_takes_over() {
  two_hosts 1
  start_slow_stream 0
  ip -n a address add 2001:db8::1/64 dev rail0 nodad
  ip -n b address add 2001:db8::2/64 dev rail0 nodad
  eventually listens_on a '[2001:db8::1]'
  eventually listens_on b '[2001:db8::2]'
  until_carrying rail0 rail0
  expect_json rank0.json '.events == []'
  ip -n a -4 address flush dev rail0
  ip -n b -4 address flush dev rail0
  eventually is_connected '[2001:db8::1]' '[2001:db8::2]'
  until_carrying rail0 rail0
  finish_stream
}

# Rank 0 sends first, to an address that is gone. Rank 1 waits for anyone, and so dials nobody.
case_a_rank_that_moves_before_first_contact_is_found() {
  two_hosts 1
  hold start
  start_job a b -- "$RANK" exchange
  reached start
  readdress b rail0 198.18.0.12/24
  eventually is_connected 198.18.0.1 198.18.0.12
  release start
  finish_quietly
  expect_carriers tcp:rail0
}

# Its module stays, and must not make rank 0 take the address for its own host's.
case_an_address_that_one_host_has_lost_may_go_to_the_other() {
  two_hosts 2
  JOB_ROOT=198.18.1.1:7400
  start_slow_stream 1
  until_all_rails_active
  ip -n a link delete rail0
  until_rank 0 '.rails["tcp:rail0"].state == "down"'
  ip -n a route add 198.18.0.1/32 dev rail1
  readdress b rail1 198.18.0.1/32
  ip -n b route add 198.18.1.0/24 dev rail1
  eventually is_connected 198.18.1.1 198.18.0.1
  until_carrying rail1 rail1
  finish_stream
}

case_a_services_address_is_left_alone_when_the_only_rail_goes() {
  two_hosts 1
  ip -n a address add 198.19.9.9/32 dev lo
  start_slow_stream 0
  ip -n b link set rail0 down
  ip -n a -batch - <<<$'link add first type veth peer name second\naddress add 198.19.1.1/24 dev first'
  eventually listens_on a 198.19.1.1
  ! listens_on a 198.19.9.9 || fail "rank 0 listens on a service's address"
  ip -n b link set rail0 up
  until_carrying rail0 rail0
  finish_stream
}

case_include_and_exclude_lists_bind_later_interfaces_too() {
  two_hosts 1
  limit_rail 0 200mbit
  JOB_SIZE=2
  start_rank 0 2 a BML_MCA_btl_tcp_if_include='rail*' "$BML_BIN/stream" --sizes 8,1M
  start_rank 1 2 b BML_MCA_btl_tcp_if_exclude=198.19.0.0/16 "$BML_BIN/stream" --sizes 8,1M
  until_all_rails_active
  lay_rail barred 198.19.0
  lay_rail rail1 198.18.1
  until_carrying rail1 rail1
  ! listens_on a 198.19.0.1 || fail "rank 0 listens on an interface that it did not include"
  ! listens_on b 198.19.0.2 || fail "rank 1 listens on an interface that it excluded"
  finish_stream
}

# More interfaces than there are module ids.
case_interfaces_that_come_and_go_use_nothing_up() {
  two_hosts 1
  start_slow_stream 0
  local round descriptors
  for ((round = 0; round < 8; round++)); do
    add_five_interfaces $round
    ((round != 5)) || descriptors=$(reading 0 .descriptors)
    delete_five_interfaces $round
  done
  until_rank 0 "(.rails | length) <= 5 and .descriptors < $descriptors"
  until_carrying rail0 rail0
  finish_stream
}

run_cases "$@"
