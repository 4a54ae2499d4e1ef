#!/usr/bin/env bash
# What a fault costs, how soon a rail is back, and what a second rail adds, beside Open MPI under
# MPTCP. All with default parameters, over TCP between two namespaces.
# shellcheck source=tests/bench/common.bash
source "$(dirname "$0")/common.bash"
# shellcheck source=tests/lib.sh
source "$BENCH/../lib.sh"
# shellcheck source=tests/faults.sh
source "$TESTS/faults.sh"
# shellcheck source=tests/sickness.sh
source "$TESTS/sickness.sh"
# shellcheck source=tests/provider.sh
source "$TESTS/provider.sh"
# shellcheck source=tests/bench/contenders.bash
source "$BENCH/contenders.bash"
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
    # Outages of 0.6 to 2.5 seconds meet the redials at every phase.
    [[ $1 == reset ]] || sleep "$((6 + count % 20))e-1"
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

# time_drains SIZE: the same gap while rail0 is drained and taken down, and while it is put back. A
# command of like cost, which finds no job, runs in the calm stretch.
time_drains() {
  two_hosts 2
  local count calm drained back
  for ((count = 0; count < FAULTS; count++)); do
    fresh_stream --sizes "$1"
    sleep 0.2
    calm=$EPOCHREALTIME
    "$BML" drain lo >/dev/null
    sleep 0.3
    drained=$EPOCHREALTIME
    on a "$BML" drain tcp:rail0 >/dev/null
    echo "$EPOCHREALTIME" >returned
    break_rail down 0
    sleep 0.3
    holds 1 '.rails["tcp:rail0"].state == "drained"' || fail "rail0 was not drained"
    mend_rail down 0
    eventually link_is_up a rail0
    back=$EPOCHREALTIME
    on a "$BML" undrain tcp:rail0 >/dev/null
    echo "$EPOCHREALTIME" >>returned
    sleep 0.3
    until_all_rails_active
    finish_stream
    jq -cs --argjson calm "$calm" --argjson drained "$drained" --argjson back "$back" --slurpfile returned returned '
      def gap($from): [0, (.[1].gaps[] | select(.[0] > $from and .[0] - .[1] / 1000 < $from + 0.25) | .[1])] | max;
      if (map(.failovers) | add) > 0 then error("a drain was counted as a failover") else . end
      | {gap: (gap($drained) - gap($calm)), back_gap: (gap($back) - gap($calm)),
         drain: ($returned[0] - $drained), undrain: ($returned[1] - $back)}' rank0.json rank1.json
  done >results
  jq -rs --arg size "$1" "$STATISTICS"'
    "drain under messages of \($size): extra gap \(map(.gap) | median | short) ms (longest \(map(.gap) | max | short)), "
    + "and \(map(.back_gap) | median | short) ms for the undrain; "
    + "the commands took \(map(.drain) | median | short) and \(map(.undrain) | median | short) s"' results
  rm rank?.err
}

case_drain_under_small_messages() { time_drains 8; }
case_drain_under_large_messages() { time_drains 4M; }

# gap_of CONTENDER: the same gap, for a rail that stays silent, and a round trip of LENGTH bytes.
gap_of() {
  local calm broken
  "start_$1" rail0,rail1 "$LENGTH" 1
  until_flowing
  sleep 0.3
  calm=$EPOCHREALTIME
  on b nft list ruleset
  sleep 0.3
  broken=$EPOCHREALTIME
  break_rail drop 0
  sleep 0.2
  until_grown 1 .messages 4
  "stop_$1"
  mend_rail drop 0
  jq -c --argjson calm "$calm" --argjson broken "$broken" --argjson bytes "$LENGTH" '
    def gap($from): [0, (.gaps[] | select(.[0] > $from and .[0] - .[1] / 1000 < $from + 0.25) | .[1])] | max;
    {metric: "extra_gap_ms", $bytes, value: (gap($broken) - gap($calm))}' rank1.json
}
bml() { gap_of bml; }
mptcp() { gap_of mptcp; }

# silence_beside_mptcp BYTES
silence_beside_mptcp() {
  two_hosts 3
  sound_rail 0
  sound_rail 1
  prepare_mptcp
  LENGTH=$1 ROUNDS=${ROUNDS:-11} take_turns results bml mptcp
  print_values results
  rm rank?.err job.*
}

case_silence_under_small_messages() { silence_beside_mptcp 8; }
case_silence_inside_a_large_message() { silence_beside_mptcp 4194304; }

# Each sickness meets a new job, which has called the rail degraded or failed before the repair.
case_return_after_sickness() {
  local sickness load cured
  two_hosts 3
  sound_rail 0
  sound_rail 1
  lay_detour 0
  for sickness in 1mbit 10mbit 100mbit 50ms 1% 5% 30%; do
    printf '%-8s back after' "$sickness"
    for load in 1024x1 32768x64 4194304x1; do
      start_bml rail0,rail1 "${load%x*}" "${load#*x}"
      until_flowing
      sicken_rail "$sickness" 0
      sleep 5
      cure_rail "$sickness" 0
      cured=$EPOCHREALTIME
      # More than the duplicates that may have been queued on it.
      until_grown 1 '.rails["tcp:rail0"].bytes' 6000000
      printf ' %.2f s (%s)' "$(jq -n "$EPOCHREALTIME - $cured")" "$load"
      stop_bml
    done
    echo
  done
  rm rank?.err line?.err
}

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

run_cases "$@"
