#!/usr/bin/env bash
# Random faults of every kind under checked traffic, for MINUTES (60). One rail is always left sound.
# Messages must arrive during every fault, and memory and descriptors must stay flat.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../../lib.sh"
# shellcheck source=tests/faults.sh
source "$TESTS/faults.sh"
# shellcheck source=tests/sickness.sh
source "$TESTS/sickness.sh"
export VERBOSE=1
MINUTES=${MINUTES:-60} SOUND_RATE=200mbit BURST=64k
TIME_LIMIT=$((60 * MINUTES + 300))
readonly FAULTS=(down drop oneway reset 1mbit 20mbit 50ms 1% 30% corrupt stopped extra readdressed)

# A third rail, on a new subnet each time.
add_extra_rail() {
  ip -n a link add "extra$1" type veth peer name "extra$1" netns b
  local host end=0
  for host in a b; do
    ip -n $host address add "198.19.$(($1 % 250)).$((++end))/24" dev "extra$1"
    ip -n $host link set "extra$1" up
    tc -n $host qdisc add dev "extra$1" root tbf rate $SOUND_RATE burst $BURST latency 20ms
  done
}

# Gives host b the other of two addresses on the rail.
readdress() {
  local old
  old=$(ip -n b -4 -json address show "rail$1" | jq -r '.[0].addr_info[0].local')
  ip -n b address delete "$old/24" dev "rail$1"
  ip -n b address add "198.18.$1.$((5 - ${old##*.}))/24" dev "rail$1"
}

# begin_fault FAULT RAIL NUMBER, and end_fault with the same.
begin_fault() {
  case $1 in
    down | drop | oneway) break_rail "$1" "$2" ;;
    reset) on a ss -KHtn dst "198.18.$2.0/24" >/dev/null ;;
    corrupt) alter b 40 "iifname rail$2 numgen random mod 50 == 0" ;;
    stopped) kill -STOP "${PID[rank$2]}" && sleep 0.4 && kill -CONT "${PID[rank$2]}" ;;
    extra) add_extra_rail "$3" ;;
    readdressed) readdress "$2" ;;
    *) sicken_rail "$1" "$2" ;;
  esac
}

end_fault() {
  case $1 in
    down | drop | oneway) mend_rail "$1" "$2" ;;
    corrupt) stop_altering b ;;
    extra) ip -n a link delete "extra$3" ;;
    reset | stopped | readdressed) ;;
    *) cure_rail "$1" "$2" ;;
  esac
}

case_an_hour_of_random_faults() {
  two_hosts 2
  local rail rank count=0 fault sampled=0 before
  for rail in 0 1; do
    sound_rail $rail
    lay_detour $rail
  done
  start_stream --sizes 8,1000,30k,0,300k,2M --window 6 --period 100
  RANDOM=${SEED:-1} SECONDS=0
  while ((SECONDS < 60 * MINUTES)); do
    fault=${FAULTS[RANDOM % ${#FAULTS[@]}]} rail=$((RANDOM % 2)) count=$((count + 1))
    echo "$fault" >>faults
    before=$SECONDS
    begin_fault "$fault" $rail $count
    sleep "$((RANDOM % 25))e-1"
    until_grown 1 .messages 12
    ((SECONDS < before + 30)) || fail "traffic crawled during fault $count, $fault on rail$rail"
    end_fault "$fault" $rail $count
    sleep "$((RANDOM % 15))e-1"
    if ((SECONDS >= sampled + 3 * MINUTES)); then
      sampled=$SECONDS
      for rank in 0 1; do jq -c '{descriptors, resident_pages}' rank$rank.json >>samples$rank; done
    fi
  done
  for rank in 0 1; do
    until_rank $rank '[.pairs["tcp:rail0 tcp:rail0", "tcp:rail1 tcp:rail1"].state] == ["active", "active"]'
  done
  finish_stream
  echo "$count faults: $(sort faults | uniq -c | xargs)"
  for rank in 0 1; do
    jq -c '{messages, failovers, replayed, duplicates, longest_gap_ms: ([.gaps[][1]] | max),
      events: (.events | group_by(.kind) | map({(.[0].kind): length}) | add)}' rank$rank.json
    jq -cs '{descriptors: map(.descriptors), resident_pages: map(.resident_pages)}' samples$rank | tee series$rank
    # The first half has seen every buffer full. The program keeps its events, at 1 KiB each.
    # shellcheck disable=SC2016
    expect_json series$rank --argjson events "$(reading $rank .event_count)" '
      def growth: (.[length / 2 | floor:] | min) - (.[:length / 2 | floor] | max);
      (.descriptors | growth) <= 0 and (.resident_pages | growth) < 256 + $events / 4'
  done
  rm rank?.* line?.err
}

run_cases "$@"
