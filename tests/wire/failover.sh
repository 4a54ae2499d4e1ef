#!/usr/bin/env bash
# RDMA rails fail under real verbs, between two guests. Wires 0 and 1 carry RDMA, and wire 2 TCP.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"
# shellcheck source=tests/faults.sh
source "$TESTS/faults.sh"
# shellcheck source=tests/one-sided.sh
source "$TESTS/one-sided.sh"
TIME_LIMIT=400

# Runs in each guest, and does what `tell` leaves for it in the shared folder.
# shellcheck disable=SC2016
readonly AGENT='while :; do
  until [ -e "$0.order" ]; do sleep 0.1; done
  mv "$0.order" "$0.running"
  sh -e "$0.running"
  echo $? >"$0.status.new" && mv "$0.status.new" "$0.status"
done'

# tell GUEST SCRIPT
tell() {
  rm -f "$1.status"
  echo "$2" >"$1.new"
  mv "$1.new" "$1.order"
  eventually test -e "$1.status"
  [[ $(<"$1.status") == 0 ]] || fail "guest $1 could not: $2"
}

# Soft-RoCE never recovers from its own interface being set down. On a bridge it only loses the
# carrier, as it would with a pulled cable.
boot() {
  DRIVER=$1
  local reason guest host wire interface setup
  reason=$("$TESTS/rdma-guest" -p 2>&1) || skip "$reason"
  need jq "$BML_BIN/stream" "$ONE_SIDED"
  spawn a "$TESTS/rdma-guest" -c 1 -t $TIME_LIMIT -w a0:b0 -w a1:b1 -w a2:b2 sh -c "$AGENT" a
  spawn b "$TESTS/rdma-guest" -c 1 -t $TIME_LIMIT -w b0:a0 -w b1:a1 -w b2:a2 sh -c "$AGENT" b
  for guest in a:1 b:2; do
    host=${guest#*:} setup="ip address add 198.18.2.$host/24 dev eth2; ip link set eth2 up"
    for wire in 0 1; do
      interface=eth$wire
      if [[ $DRIVER == rxe ]]; then
        interface=bridge$wire
        setup+="; ip link add $interface type bridge; ip link set eth$wire master $interface; ip link set $interface up"
      fi
      setup+="; ip link set eth$wire up; ip address add 198.18.$wire.$host/24 dev $interface"
      setup+="; rdma link add $DRIVER$wire type $DRIVER netdev $interface"
    done
    tell "${guest%:*}" "$setup; until [ \$(rdma link | grep -c ACTIVE) = 2 ]; do sleep 0.1; done"
  done
}

# launch DEVICES COMMAND. Time in an emulated guest is slow and uneven, so the timeouts are long.
launch() {
  local guest rank
  rm -f stop rank?.*
  for guest in a:0 b:1; do
    rank=${guest#*:}
    tell "${guest%:*}" "export BML_RANK=$rank BML_SIZE=2 BML_ROOT=198.18.2.1:7400 BML_JOB_KEY=$JOB_KEY
      export BML_MCA_btl=openib,tcp,self BML_MCA_btl_tcp_if_include=eth2 BML_MCA_btl_openib_if_include=$1
      export BML_MCA_bml_suspect_timeout=500ms BML_MCA_bml_connect_timeout=10s ${SETTINGS:-}
      (set +e; $2 --window 4 --alloc-mem --period 200 2>rank$rank.err
        echo \$? >rank$rank.status) &"
  done
  PID[rank0]=${PID[a]} PID[rank1]=${PID[b]}
}

# start_ranks DEVICES [SIZES]
start_ranks() {
  launch "$1" "'$BML_BIN/stream' --sizes ${2:-8,5000,40k,300k}"
  until_rank 1 '.messages > 0'
}

end_ranks() {
  touch stop
  eventually test -s rank0.status -a -s rank1.status
  [[ $(cat rank?.status) == $'0\n0' ]] || fail "a rank failed"
}

stop_ranks() {
  end_ranks
  expect_json rank1.json ".messages == $(reading 0 .messages)"
}

# Packets are dropped as they arrive. Soft-RoCE takes a drop on the way out as a fatal error.
cut_wire() {
  local guest
  case $1 in
    down) tell a "ip link set eth$2 down" ;;
    drop)
      for guest in a b; do
        tell $guest "nft 'add table inet fault$2
          add chain inet fault$2 in { type filter hook input priority 0; }
          add rule inet fault$2 in ip saddr 198.18.$2.0/24 drop'"
      done
      ;;
  esac
}

# drop_some MATCH: guest b drops the RoCE packets that nft's MATCH selects, and counts them.
drop_some() {
  tell b "nft 'add table inet fault0
    add chain inet fault0 in { type filter hook input priority 0; }
    add rule inet fault0 in $1 counter drop'"
}

stop_dropping() {
  tell b 'nft list table inet fault0 >dropped; nft delete table inet fault0'
  expect_text dropped 'counter packets [1-9]'
}

mend_wire() {
  local guest
  case $1 in
    down) tell a "ip link set eth$2 up" ;;
    drop) for guest in a b; do tell $guest "nft delete table inet fault$2"; done ;;
  esac
}

rail() { echo ".rails[\"$1\"]"; }

# carried_by RAIL IDLE_RAIL: a megabyte arrives over the one, and nothing over the other.
carried_by() {
  local rank before
  for rank in 0 1; do
    until_rank $rank "$(rail "$1").state == \"active\" and $(rail "$2").state != \"active\""
  done
  until_grown 1 .messages 8
  before=$(reading 1 "$(rail "$2").bytes")
  until_grown 1 "$(rail "$1").bytes" 1000000
  holds 1 "$(rail "$2").bytes == $before" ||
    fail "$2 carried bytes beyond its $before while $1 should have: $(cat rank1.json)"
}

expect_event() {
  expect_json rank0.json "any(.events[]; .kind == \"$1\" and .from == \"$2\" and .to == \"$3\")"
}

to_tcp_and_back() {
  local rdma=openib:${DRIVER}0:1 fault
  start_ranks "${DRIVER}0"
  carried_by "$rdma" tcp:eth2
  for fault in down drop; do
    cut_wire $fault 0
    carried_by tcp:eth2 "$rdma"
    mend_wire $fault 0
    carried_by "$rdma" tcp:eth2
    until_grown 1 "$(rail "$rdma").read"
  done
  stop_ranks
  expect_event failover "$rdma" tcp:eth2
  expect_event failback tcp:eth2 "$rdma"
  expect_json rank0.json '.failovers >= 2'
}

# Probes are small, and would pass. With the device's own retries off, only bml can find these faults.
off_a_wire_that_drops_some_packets() {
  local rdma=openib:rxe0:1 last sizes before
  # A rail that was left as degraded has no traffic to move, so its failure is no failover.
  local failures='.failovers + ([.events[] | select(.kind == "rail_down")] | length)'
  SETTINGS=BML_MCA_btl_openib_ib_timeout=0
  # The first has only frames, and the second only reads.
  for sizes in 8,5000 8,300k; do
    start_ranks rxe0 $sizes
    until_rank 1 "$(rail "$rdma").bytes > 0"
    drop_some 'udp dport 4791 udp length > 700'
    until_rank 0 '.failovers > 0'
    until_grown 1 "$(rail tcp:eth2).bytes" 10000
    stop_dropping
    [[ $sizes == 8,5000 ]] || { stop_ranks && break; }
    until_rank 0 "$(rail "$rdma").state == \"active\""
    # Small frames and probes take the first of the three queue pairs, which is spared.
    tell b 'rdma --json resource show qp link rxe0/1 >pairs'
    last=$(jq '[.[] | select(.type == "RC" and .state == "RTS").lqpn] | sort[-2:] | join(", ")' -r pairs)
    before=$(reading 0 "$failures")
    drop_some "udp dport 4791 @th,104,24 { $last }"
    until_rank 0 "$failures > $before"
    stop_dropping
    stop_ranks
  done
  expect_event failover "$rdma" tcp:eth2
  SETTINGS=
}

# The ports are on two subnets, and each one's first address leads nowhere.
between_routed_ports_with_aliases() {
  local guest host
  for guest in a:1 b:2; do
    host=${guest#*:}
    tell "${guest%:*}" "ip address add 198.19.$host.1/24 dev bridge1; ip address add 198.18.1$host.1/24 dev bridge1
      ip address delete 198.18.1.$host/24 dev bridge1; ip route add 198.18.1$((3 - host)).0/24 dev bridge1"
  done
  SETTINGS='BML_MCA_bml_connect_timeout=2s'
  start_ranks rxe1 8,5000
  until_rank 1 "$(rail openib:rxe1:1).bytes > 0"
  stop_ranks
  SETTINGS=
}

# The drop is silent, so reads and atomics are caught in flight.
one_sided_to_tcp_and_back() {
  local rdma=openib:${DRIVER}0:1
  launch "${DRIVER}0" "'$ONE_SIDED' --sizes 5000,270k"
  until_carried "$rdma" 1
  cut_wire drop 0
  until_carried tcp:eth2 1
  mend_wire drop 0
  until_carried "$rdma" 1
  end_ranks
  expect_job "moved(\"$rdma\"; \"tcp:eth2\")"
}

# One packet in twenty is lost. The wire still works, but each loss stalls a queue pair.
off_a_lossy_wire_and_back() {
  local rdma=openib:${DRIVER}0:1 guest
  start_ranks "${DRIVER}0"
  carried_by "$rdma" tcp:eth2
  for guest in a b; do tell $guest 'tc qdisc add dev eth0 root netem loss 5%'; done
  until_grown 1 "$(rail tcp:eth2).bytes" 2000000
  until_rank 1 "$(rail "$rdma").state != \"active\""
  for guest in a b; do tell $guest "tc -s qdisc show dev eth0 >losses.$guest"; done
  cat losses.? >losses
  expect_text losses 'Sent [1-9].*dropped [1-9]'
  for guest in a b; do tell $guest 'tc qdisc delete dev eth0 root'; done
  until_rank 1 "$(rail "$rdma").state == \"active\""
  until_grown 1 "$(rail "$rdma").read" 1000000
  stop_ranks
  jq -c '[.events[] | [.kind, .cause]]' rank?.json
}

to_the_other_device_first() {
  local first=openib:${DRIVER}0:1 second=openib:${DRIVER}1:1
  start_ranks "${DRIVER}0,${DRIVER}1"
  until_rank 1 "$(rail "$first").read > 0 and $(rail "$second").read > 0"
  cut_wire drop 0
  carried_by "$second" "$first"
  holds 1 "$(rail tcp:eth2).bytes == 0" || fail "TCP carried bytes while an RDMA rail worked"
  cut_wire down 1
  carried_by tcp:eth2 "$second"
  mend_wire drop 0
  carried_by "$first" tcp:eth2
  stop_ranks
  expect_event failover "$first" "$second"
  expect_event failover "$second" tcp:eth2
}

case_soft_roce() {
  boot rxe
  to_tcp_and_back
  one_sided_to_tcp_and_back
  off_a_lossy_wire_and_back
  to_the_other_device_first
}

case_soft_roce_under_partial_faults() {
  boot rxe
  off_a_wire_that_drops_some_packets
  between_routed_ports_with_aliases
}

case_soft_iwarp() {
  boot siw
  to_tcp_and_back
  one_sided_to_tcp_and_back
  to_the_other_device_first
}

run_cases "$@"
