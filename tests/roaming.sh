# shellcheck shell=bash
# Makes and changes the rails between hosts a and b while the `stream` program runs.
# Source it after faults.sh.

# lay_rail NAME SUBNET: a new rail, on which a is SUBNET.1 and b is SUBNET.2.
lay_rail() {
  ip -n a link add "$1" type veth peer name "$1" netns b
  ip -n b -batch - <<<"address add $2.2/24 dev $1"$'\n'"link set $1 up"
  ip -n a -batch - <<<"address add $2.1/24 dev $1"$'\n'"link set $1 up"
}

# readdress HOST RAIL ADDRESS
readdress() { ip -n "$1" -batch - <<<"address flush dev $2 scope global"$'\n'"address add $3 dev $2"; }

# until_carrying LOCAL REMOTE: waits until rank 0's rail between these interfaces is active, and has
# carried 100 kB more.
until_carrying() {
  local rail=".pairs[\"tcp:$1 tcp:$2\"]"
  until_rank 0 ".pairs | has(\"tcp:$1 tcp:$2\")"
  until_rank 0 "$rail.state == \"active\""
  until_grown 0 "$rail.bytes" 100000
}

# sent_by HOST INTERFACE: its bytes, as the kernel counts them.
sent_by() { ip -n "$1" -s -j link show "$2" | jq -e '.[0].stats64.tx.bytes'; }

listens_on() { [[ -n $(on "$1" ss -Hltn src "$2") ]]; }

# add_five_interfaces ROUND: on host a, with new names and subnets. Waits until rank 0 has taken them
# up. One leads to b, and the others nowhere.
add_five_interfaces() {
  local n
  for n in 0 1 2 3; do
    echo "link add c$1-$n up type veth peer name d$1-$n
      link set d$1-$n up
      address add 10.$(($1 % 250)).$n.1/24 dev c$1-$n"
  done | ip -n a -batch -
  lay_rail "late$1" "198.19.$(($1 % 250))"
  until_rank 0 ".rails[\"tcp:late$1\"]?.state? | IN(\"active\", \"standby\", \"degraded\")"
  eventually listens_on a "10.$(($1 % 250)).3.1"
}

delete_five_interfaces() { printf 'link delete %s\n' "c$1-"{0..3} "late$1" | ip -n a -batch -; }
