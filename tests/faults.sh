# shellcheck shell=bash
# Breaks and mends the rails between hosts a and b, and watches the `stream` program cope.
# Source it after lib.sh.

# break_rail FAULT RAIL, where FAULT is one of:
#   down    the link goes down, and both ends are told
#   drop    every packet is dropped, silently
#   oneway  only packets from a to b are
#   reset   the connections are destroyed at a, and can be made again at once
break_rail() {
  case $1 in
    down) ip -n a link set "rail$2" down ;;
    drop) filter b "$2" "iifname rail$2 drop" "oifname rail$2 drop" ;;
    oneway) filter b "$2" "iifname rail$2 drop" '' ;;
    reset) [[ -n $(on a ss -KHtn dst "198.18.$2.2") ]] || fail "rail$2 had no connection to reset" ;;
  esac
}

# mend_rail FAULT RAIL
mend_rail() {
  case $1 in
    down) ip -n a link set "rail$2" up ;;
    drop | oneway) on b nft delete table inet "fault$2" ;;
  esac
}

# filter HOST NAME INPUT_RULE OUTPUT_RULE. Dropping at the far host keeps it silent for host a.
filter() {
  on "$1" nft -f - <<<"table inet fault$2 {
    chain in { type filter hook input priority 0; $3
    }
    chain out { type filter hook output priority 0; $4
    }
  }"
}

# alter HOST OFFSET MATCH: changes two bytes, at that offset in the payload, of the TCP packets that
# reach the host and pass nft's MATCH. TCP takes them for good, as after a switch that mends its
# checksum. HOST is "-" for the case's own.
alter() {
  local bytes="@ih,$(($2 * 8)),16"
  nft_on "$1" -f - <<<"table inet alter {
    chain in { type filter hook input priority 0; meta l4proto tcp $3 $bytes set $bytes ^ 0x0101 counter
    }
  }"
}

stop_altering() { nft_on "$1" delete table inet alter; }

# has_altered HOST [PACKETS], expect_altered HOST [PACKETS]: by the first rule that `alter` made.
has_altered() {
  [[ $(nft_on "$1" list table inet alter) =~ counter\ packets\ ([0-9]+) ]] && ((BASH_REMATCH[1] >= ${2:-1}))
}
expect_altered() { has_altered "$@" || fail "too few packets were altered at $1"; }

nft_on() { if [[ $1 == - ]]; then nft "${@:2}"; else on "$1" nft "${@:2}"; fi; }

# limit_rail RAIL RATE [BURST]. The queue holds the burst, and 20 ms more.
limit_rail() {
  tc -n a qdisc replace dev "rail$1" root tbf rate "$2" burst "${3:-256k}" latency 20ms
}

# holds RANK JQ_CONDITION: true if the rank's latest report says so.
holds() { [[ -e rank$1.json && $(strict_jq "rank$1.json" "$2") == true ]]; }

# reading RANK JQ_FILTER
reading() { strict_jq "rank$1.json" -r "$2"; }

# until_rank RANK JQ_CONDITION: waits for it, and fails at once if the rank has ended.
until_rank() {
  until holds "$1" "$2"; do
    kill -0 "${PID[rank$1]}" 2>/dev/null || holds "$1" "$2" || fail "rank $1 ended before: $2"
    sleep 0.02
  done
}

# until_grown RANK JQ_NUMBER [BY]
until_grown() { until_rank "$1" "$2 >= $(reading "$1" "$2") + ${3:-1}"; }

until_all_rails_active() {
  until_rank 0 '[.rails[].state] | all(. == "active")'
  until_rank 1 '[.rails[].state] | all(. == "active")'
}

# start_stream OPTION...: rank 0 on host a sends to rank 1 on host b.
start_stream() {
  need jq nft ss tc "$BML_BIN/stream"
  start_job a b -- "$BML_BIN/stream" "$@"
  until_all_rails_active
}

# Each rank has checked every byte, and the count, if it ends well.
finish_stream() {
  touch stop
  rm -f pause
  wait_job 0
  expect_json rank1.json ".messages > 0 and .messages == $(reading 0 .messages)"
}
