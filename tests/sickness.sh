# shellcheck shell=bash
# Makes the rails between hosts a and b slow, long or lossy, and well again. Source it after faults.sh.

# shape_both RAIL RATE BURST
shape_both() {
  local host
  for host in a b; do tc -n $host qdisc replace dev "rail$1" root tbf rate "$2" burst "$3" latency 20ms; done
}

# Every rail of a test starts so, which leaves the cores time to spare.
sound_rail() { shape_both "$1" "${SOUND_RATE:-1gbit}" "${BURST:-256k}"; }

# sicken_rail SICKNESS RAIL, where SICKNESS is one of:
#   10mbit   that rate, in both directions
#   50ms     that much more delay, from a to b
#   0.1%     that share of packets is lost, in both directions
sicken_rail() {
  local host
  case $1 in
    *bit) shape_both "$2" "$1" "${BURST:-256k}" ;;
    *ms) lengthen_rail "$2" "${1%ms}" ;;
    *%)
      for host in a b; do
        filter $host "loss$2" "iifname rail$2 numgen random mod 1000 < $(jq -n "${1%\%} * 10") counter drop" ''
      done
      ;;
  esac
}

# cure_rail SICKNESS RAIL
cure_rail() {
  local host
  case $1 in
    *bit) sound_rail "$2" ;;
    *ms) tc -n a filter delete dev "rail$2" egress ;;
    *%) for host in a b; do on $host nft delete table inet "faultloss$2"; done ;;
  esac
}

# A kernel may lack netem, so the packets make a detour through a program.
lengthen_rail() {
  [[ -e delay$1 ]] || lay_detour "$1"
  echo "$2" >"delay$1"
  tc -n a filter add dev "rail$1" egress protocol ip u32 match u32 0 0 action mirred egress redirect dev "detour$1"
}

# lay_detour RAIL. It takes a moment, so a test that times the change does it first.
lay_detour() {
  need cc
  [[ -w /dev/net/tun ]] || skip "there is no /dev/net/tun"
  [[ -x delay_line ]] || cc -std=c11 -O1 -Wall -Wextra -Werror "$TESTS/c/delay_line.c" -o delay_line
  echo 0 >"delay$1"
  spawn "line$1" ./delay_line "a$1" "b$1" "delay$1" ethernet
  eventually ip link show "b$1" &>/dev/null
  local host
  for host in a b; do
    ip link set "$host$1" netns $host name "detour$1"
    ip -n $host link set "detour$1" addrgenmode none txqueuelen 10000 up
  done
  ip -n b link set "detour$1" address "$(ip -n b -json link show "rail$1" | jq -r '.[0].address')"
  tc -n a qdisc add dev "rail$1" clsact
  tc -n b qdisc add dev "detour$1" clsact
  tc -n b filter add dev "detour$1" ingress protocol ip u32 match u32 0 0 action mirred ingress redirect dev "rail$1"
}
