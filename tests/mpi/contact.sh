#!/usr/bin/env bash
# First contact under MPI, where a rank knows only 64 bytes about its peer.
# It mostly waits.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"
# shellcheck source=tests/faults.sh
source "$TESTS/faults.sh"
# shellcheck source=tests/networks.sh
source "$TESTS/networks.sh"
# shellcheck source=tests/provider.sh
source "$TESTS/provider.sh"
TIME_LIMIT=90

# hosts RANKS_EACH: bml chooses among all interfaces but rail2, which is the launcher's.
hosts() {
  use_provider openmpi
  build ping-pong
  touch stop
  across_hosts "$1"
  export BML_MCA_btl_tcp_if_exclude=rail2
  unset BML_MCA_btl_tcp_if_include
  LAUNCH=("${LAUNCH[@]/BML_MCA_btl_tcp_if_include/BML_MCA_btl_tcp_if_exclude}")
}

# expect_played RANKS RAIL [PROGRAM]: all pairs have, and this was the only TCP rail that carried bytes.
expect_played() {
  run job "${LAUNCH[@]}" -n "$1" "${3:-./ping-pong}"
  expect_text job.out 'rounds, all correct'
  expect_traffic job.err "map(select(.transport == \"tcp\" and .sent > 0).rail) | unique == [\"$2\"]"
}

case_ipv6_only_and_the_first_rail_is_dead() {
  hosts 1
  each_host only_ipv6 0 2001:db8:7:0 a236:9fff:fe41:7c0
  each_host only_ipv6 1 2001:db8:7:1 0e42:a1ff:fe9d:330
  silence 0
  expect_played 2 tcp:rail1
  expect_dropped b 0
}

case_the_real_network_is_a_bridge_behind_others() {
  hosts 1
  export BML_MCA_btl_tcp_if_exclude=rail1,rail2
  each_host dead_bridges 12
  each_host bridge_rail 0
  expect_played 2 tcp:real
}

case_the_shared_subnet_is_a_ports_third() {
  hosts 1
  export BML_MCA_btl_tcp_if_exclude=rail1,rail2
  each_host private_subnets 0 2
  expect_played 2 tcp:rail0
}

case_the_one_address_is_on_loopback() {
  hosts 1
  export BML_MCA_btl_tcp_if_exclude=rail1,rail2
  each_host address_on_loopback 0
  expect_played 2 tcp:lo
}

# outgrow_the_card [NUMBER]: three addresses with nothing in common. A card holds two, and only the
# third works. With a number, host b takes it for the first two.
outgrow_the_card() {
  ip -n a link add rail3 up type veth peer name rail3 netns b
  ip -n b link set rail3 up
  local end
  for end in a:1 "b:${1:-2}"; do
    only_ipv6 "${end%:*}" "${end#*:}" 0 fd11:2233:4455:6677 8899:aabb:ccdd:ee0
    only_ipv6 "${end%:*}" "${end#*:}" 1 fc21:3243:5465:7687 98a9:bacb:dced:fe0
  done
  each_host only_ipv6 3 2001:db8:1357:9bdf 2468:ace1:3579:bd0
  eventually all_links_are_up a
  eventually all_links_are_up b
  silence 0
  silence 1
}

# Rank 0 has only the rail that works, so everyone can dial it, and it alone knows everyone.
expect_played_through_rank_0() {
  cat >rank <<'END'
#!/bin/sh
[ "$OMPI_COMM_WORLD_RANK" != 0 ] || export BML_MCA_btl_tcp_if_exclude=rail0,rail1,rail2
exec ./ping-pong
END
  chmod +x rank
  expect_played 4 tcp:rail3 ./rank
}

case_a_common_peer_knows_the_address_that_had_no_room() {
  hosts 2
  outgrow_the_card
  expect_played_through_rank_0
  expect_dropped b 0
  expect_dropped b 1
}

# Both hosts have the addresses that fill a card, as with Docker's bridges, so there is none to dial.
case_a_card_has_no_address_that_leaves_the_host() {
  hosts 2
  outgrow_the_card 1
  expect_played_through_rank_0

  run_expecting failure job BML_MCA_bml_refusal_timeout=1s "${LAUNCH[@]}" -x BML_MCA_bml_refusal_timeout -n 3 ./ping-pong
  expect_text job.err 'cannot be reached: its card has no address .* had no room for 1 of its addresses'
}

case_with_nobody_to_ask_the_error_names_what_had_no_room() {
  export BML_MCA_bml_peer_timeout=2s
  hosts 1
  outgrow_the_card
  run_expecting failure job "${LAUNCH[@]}" -n 2 ./ping-pong
  expect_text job.err 'its card had no room for 1 of its addresses.* tcp:rail3 2001:db8:1357:.*btl_tcp_if_include'
}

run_cases "$@"
