# shellcheck shell=bash
# Networks on which the way to a peer is not the first address of the first interface.
# Source it after lib.sh. Each function changes hosts a and b of `two_hosts`.

# each_host FUNCTION ARGUMENT...: calls it with a host, that host's number and the arguments.
each_host() {
  "$1" a 1 "${@:2}"
  "$1" b 2 "${@:2}"
}

all_links_are_up() { ! ip -n "$1" -brief link | grep -Eq '^\S+ +(DOWN|LOWERLAYERDOWN) '; }

# dead_bridges HOST NUMBER COUNT: bridges that lead nowhere. Each looks like a neighbour of the
# other host's, so only a dial can tell.
dead_bridges() {
  local n
  for ((n = 0; n < $3; n++)); do
    echo "link add dead$n up type bridge
      link add in$n up master dead$n type veth peer name out$n
      link set out$n up
      address add 198.19.$n.$2/24 dev dead$n"
  done | ip -n "$1" -batch -
  eventually all_links_are_up "$1"
}

# bridge_rail HOST NUMBER RAIL: moves the rail's address to a new bridge, named "real".
bridge_rail() {
  ip -n "$1" -batch - <<<"address flush dev rail$3
    link add real up type bridge
    link set rail$3 master real
    address add 198.18.$3.$2/24 dev real"
  eventually link_is_up "$1" real
}

# private_subnets HOST NUMBER RAIL COUNT: puts subnets that the other host lacks before the rail's own.
private_subnets() {
  local n
  ip -n "$1" -4 address flush dev "rail$3"
  for ((n = 0; n < $4; n++)); do ip -n "$1" address add "198.19.$((100 * $2 + n)).1/24" dev "rail$3"; done
  ip -n "$1" address add "198.18.$3.$2/24" dev "rail$3"
}

# address_on_loopback HOST NUMBER RAIL: the rail has no address, and routes to one on the other lo.
address_on_loopback() {
  ip -n "$1" -batch - <<<"address flush dev rail$3
    address add 198.18.$3.$2/32 dev lo
    route add 198.18.$3.$((3 - $2))/32 dev rail$3"
}

# only_ipv6 HOST NUMBER RAIL PREFIX IDENTIFIER: the host's number ends the identifier.
only_ipv6() {
  ip -n "$1" -4 address flush dev "rail$3"
  ip -n "$1" address add "$4:$5$2/64" dev "rail$3" nodad
}

# silence RAIL: drops and counts the TCP packets that cross it, in both directions.
silence() {
  filter b "$1" "iifname rail$1 meta l4proto tcp counter drop" "oifname rail$1 meta l4proto tcp counter drop"
}

# expect_dropped HOST NAME: that `filter` has counted a packet.
expect_dropped() {
  on "$1" nft list table inet "fault$2" >"dropped.$2"
  expect_text "dropped.$2" 'packets [1-9]'
}
