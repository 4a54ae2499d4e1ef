#!/usr/bin/env bash
# One of two rails of 1 Gbit/s is slow, long or lossy. Each figure is the rate of messages with both
# rails, as a share of the rate on the sound one alone. SICKNESSES and LOADS narrow the runs,
# and TRACE=1 shows what bml made of each.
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
TIME_LIMIT=3600
read -ra sicknesses <<<"${SICKNESSES:-1mbit 10mbit 100mbit 50ms 0.1% 1% 5% 30%}"
# Bytes, and messages before each reply. A window of 1 makes round trips.
read -ra loads <<<"${LOADS:-8x1 1024x1 32768x1 4194304x1 8x1000 32768x64 4194304x4}"
SECONDS_EACH=${SECONDS_EACH:-3}

# Prints the messages a second from now on, after running the command.
rate_after() {
  cp rank1.json before
  "$@"
  sleep "$SECONDS_EACH"
  jq -n --slurpfile before before --slurpfile after rank1.json --argjson now "$EPOCHREALTIME" \
    '($after[0].messages - $before[0].messages) / ([$after[0].at, $now - 0.1] | max - $before[0].at)'
}

# measure CONTENDER LOAD RAILS [SICKNESS RAIL start|mid-run]
measure() {
  [[ ${6:-} != start ]] || sicken_rail "$4" "$5"
  "start_$1" "$3" "${2%x*}" "${2#*x}"
  until_flowing
  if [[ ${6:-} == mid-run ]]; then
    sleep 0.3
    rate_after sicken_rail "$4" "$5"
  else
    rate_after true
  fi >rate
  [[ -z ${TRACE:-} ]] || jq -c '{replayed, duplicates, rails, events: [.events[] | [.kind, .cause]]}' rank?.json >&2
  [[ -z ${4:-} ]] || cure_rail "$4" "$5"
  "stop_$1"
}

# lay_rails SICK_RAIL
lay_rails() {
  two_hosts 3
  sound_rail 0
  sound_rail 1
  lay_detour "$1"
}

# against CONTENDER SICK_RAIL WHEN...
against() {
  local load sickness when alone
  lay_rails "$2"
  [[ $1 != mptcp ]] || prepare_mptcp
  printf '%s, with rail%s sick\n%-18s %9s' "$1" "$2" 'bytes x window' 'alone, /s'
  printf ' %7s' "${sicknesses[@]}"
  for load in "${loads[@]}"; do
    for when in "${@:3}"; do
      # The sound rail is measured before and after, since the machine's speed drifts.
      measure "$1" "$load" "rail$((1 - $2))"
      mv rate rates
      for sickness in "${sicknesses[@]}"; do
        measure "$1" "$load" rail0,rail1 "$sickness" "$2" "$when"
        cat rate >>rates
      done
      measure "$1" "$load" "rail$((1 - $2))"
      alone=$(jq -n "($(head -1 rates) + $(<rate)) / 2")
      printf '\n%-10s %-7s %9.0f' "$load" "$when" "$alone"
      tail -n +2 rates | jq ". / $alone" | xargs printf ' %7.2f'
    done
  done
  echo
  rm -f rank?.err line?.err job.*
}

# The first rail carries the small messages, and the second only shares large ones.
case_bml_from_the_start() { against bml 0 start; }
case_bml_mid_run() { against bml 0 mid-run; }
case_bml_with_the_second_rail_sick() {
  [[ -n ${LOADS:-} ]] || loads=(131072x1 4194304x1 4194304x4)
  against bml 1 start mid-run
}
# The processor limits short round trips, and its speed changes from one run to the next. So each run
# follows one on the sound rail alone, and the figure is the median share of several.
case_bml_short_round_trips_in_turns() {
  local load sickness round
  [[ -n ${LOADS:-} ]] || loads=(8x1 1024x1)
  lay_rails 0
  printf '%-18s' 'bytes x window'
  printf ' %7s' "${sicknesses[@]}"
  for load in "${loads[@]}"; do
    for ((round = 0; round < ${ROUNDS:-5}; round++)); do
      for sickness in "${sicknesses[@]}"; do
        measure bml "$load" rail1
        mv rate alone
        measure bml "$load" rail0,rail1 "$sickness" 0 start
        jq -n "$(<rate) / $(<alone)" >>"shares-$load-$sickness"
      done
    done
    printf '\n%-10s %-7s' "$load" start
    for sickness in "${sicknesses[@]}"; do
      printf ' %7.2f' "$(jq -s 'sort | .[length / 2 | floor]' "shares-$load-$sickness")"
    done
  done
  echo
  rm -f rank?.err line?.err job.*
}
case_open_mpi_under_mptcp() { against mptcp 0 mid-run; }

run_cases "$@"
