#!/usr/bin/env bash
# What a fault costs, how soon a rail is back, what a second rail adds, and whether load alone
# moves traffic. All with default parameters, over TCP between two namespaces.
# shellcheck source=tests/bench/common.bash
source "$(dirname "$0")/common.bash"
# shellcheck source=tests/lib.sh
source "$BENCH/../lib.sh"
# shellcheck source=tests/faults.sh
source "$TESTS/faults.sh"
export VERBOSE=1
TIME_LIMIT=900
FAULTS=${FAULTS:-20}

fresh_stream() {
  rm -f stop rank?.json
  start_stream --period 50 "$@"
}

# Each fault meets a new job, so that no earlier one has made the rail count as flapping. The gap
# is the longest between two deliveries of a ping-pong. The same stretch without a fault, with a
# command of like cost in place of it, is subtracted.
time_faults() {
  two_hosts 2
  local count calm broken mended
  for ((count = 0; count < FAULTS; count++)); do
    fresh_stream
    sleep 0.2
    calm=$EPOCHREALTIME
    on b nft list ruleset
    sleep 0.3
    broken=$EPOCHREALTIME
    break_rail "$1" 0
    # Outages of 0.4 to 2.3 seconds meet the redials at every phase.
    [[ $1 == reset ]] || sleep "$((4 + count % 20))e-1"
    mend_rail "$1" 0
    mended=$EPOCHREALTIME
    sleep 0.3
    until_all_rails_active
    finish_stream
    jq -cs --argjson calm "$calm" --argjson broken "$broken" --argjson mended "$mended" '
      def gap($from): [0, (.[1].gaps[] | select(.[0] > $from and .[0] - .[1] / 1000 < $from + 0.25) | .[1])] | max;
      if .[0].failovers == 0 then error("the fault did not fire") else . end
      | {gap: (gap($broken) - gap($calm)),
         back: (([.[].events[] | select(.kind == "failback") | .at] | max) - $mended)}' rank0.json rank1.json
  done >results
  jq -rs --arg fault "$1" "$STATISTICS"'
    "\($fault): extra gap \(map(.gap) | median | short) ms (longest \(map(.gap) | max | short)); "
    + "back \(map(.back) | median | short) s after the repair (longest \(map(.back) | max | short))"' results
  rm rank?.err
}

case_packets_dropped() { time_faults drop; }
case_link_down() { time_faults down; }
case_connections_reset() { time_faults reset; }

# One 4 MiB message at a time, so each pays for its slowest rail's last chunk.
bandwidth() {
  export BML_MCA_btl_tcp_if_include=$1
  fresh_stream --sizes 4M --window 4
  sleep 0.5
  cp rank1.json before
  sleep 2
  cp rank1.json after
  finish_stream
  jq -cs 'map({at, bytes: ([.rails[].bytes] | add)})
    | {metric: "bandwidth_mbps", bytes: 4194304, value: ((.[1].bytes - .[0].bytes) / (.[1].at - .[0].at) / 1e6)}' before after
}
one_rail() { bandwidth rail0; }
two_rails() { bandwidth rail0,rail1; }

stripe_over() {
  two_hosts 2
  limit_rail 0 "$1"
  limit_rail 1 "$2"
  ROUNDS=${ROUNDS:-5} take_turns results two_rails one_rail
  echo "rails of $1 and $2"
  print_ratios results two_rails
}

case_striping_over_equal_rails() { stripe_over 1gbit 1gbit; }
case_striping_over_unequal_rails() { stripe_over 1gbit 250mbit; }

# Four ranks a host, so each has shared memory with a standby to some peers and two rails to others.
case_a_minute_of_load_on_eight_ranks() {
  two_hosts 2
  start_job a b a b a b a b -- taskset -c 0,1 "$BML" check --seconds 60 --json
  wait_job
  expect_clean_check rank0.out
  jq -r '"\(.messages.received) messages, \(.events | length) events, \([.events[] | select(.kind == "failover")] | length) failovers"' rank0.out
  rm rank0.out
}

run_cases "$@"
