#!/usr/bin/env bash
# Sound rails under hard conditions. None of these should draw a warning, and duplicates should be
# few. SECONDS_EACH sets how long each runs.
# shellcheck source=tests/bench/common.bash
source "$(dirname "$0")/common.bash"
# shellcheck source=tests/lib.sh
source "$BENCH/../lib.sh"
# shellcheck source=tests/faults.sh
source "$TESTS/faults.sh"
# shellcheck source=tests/sickness.sh
source "$TESTS/sickness.sh"
export VERBOSE=1
TIME_LIMIT=600
SECONDS_EACH=${SECONDS_EACH:-60}

two_sound_rails() {
  two_hosts 2
  sound_rail 0
  sound_rail 1
}

# The same through a switch, whose queues overflow. Those of a host itself only hold its sockets back.
two_switched_rails() {
  local rail host end
  two_hosts 0
  add_host switch
  for rail in 0 1; do
    ip -n switch link add "bridge$rail" up type bridge
    end=0
    for host in a b; do
      ip -n $host link add "rail$rail" gso_max_size 16384 type veth peer name "$host$rail" netns switch
      ip -n $host address add "198.18.$rail.$((++end))/24" dev "rail$rail"
      ip -n switch link set "$host$rail" master "bridge$rail" up
      ip -n $host link set "rail$rail" up
      tc -n switch qdisc add dev "$host$rail" root tbf rate 1gbit burst 64k limit "${QUEUE:-512k}"
      eventually link_is_up $host "rail$rail"
    done
  done
}

overflows() { echo "$(tc -n switch -s -j qdisc show | jq 'map(.drops) | add') packets overflowed"; }

# Ends a job of `stream`, and says what it warned of. Its senders are the even ranks.
report() {
  finish_stream
  jq -rs --arg warnings "$(cat rank*.err | grep -c WARN || true)" "$STATISTICS"'
    (map(.payload) | add) as $payload | ([.[].rails[] | .bytes - .received] | add) as $sent
    | "\(map(.messages) | add / 2) messages, \($warnings) warnings, "
    + "\([.[].events[] | select(.kind != "peer_closed")] | length) events, "
    + "\(100 * ($sent - $payload) / $payload | short)% duplicates"' rank*.json
  grep -hE 'tcp:rail' rank*.err | head -5 || true
  rm rank*.err rank*.json
}

case_duplicates_on_a_sound_network() {
  two_sound_rails
  local load
  for load in 8x1 8x1000 32768x1 32768x64 4194304x1 4194304x4; do
    rm -f stop
    start_stream --sizes "${load%x*}" --window "${load#*x}" --period 100
    sleep $((SECONDS_EACH / 6))
    printf '%-10s ' "$load"
    report
  done
}

# cross_traffic RAIL: four plain TCP connections fill it from a to b, for two seconds in three.
cross_traffic() {
  need iperf3
  spawn "sink$1" --on b iperf3 --server --bind "198.18.$1.2" --logfile /dev/null
  sleep 0.3
  spawn "source$1" --on a bash -c "while :; do
    for algorithm in cubic bbr; do
      iperf3 --client 198.18.$1.2 --parallel 4 --time 2 --congestion \$algorithm >>cross$1 && sleep 1
    done
  done"
}

under_cross_traffic() {
  two_switched_rails
  local rail
  for rail; do cross_traffic "$rail"; done
  start_stream --sizes 8,1000,32k,1M --window 2 --period 100
  sleep "$SECONDS_EACH"
  expect_text cross0 'SUM.*receiver'
  report
  overflows
}

case_cross_traffic_on_one_rail() { under_cross_traffic 0; }
case_cross_traffic_on_both_rails() { under_cross_traffic 0 1; }

# Eight senders share the rails to one host, and overflow their queues.
case_incast() {
  two_switched_rails
  start_job a b a b a b a b a b a b a b a b -- "$BML_BIN/stream" --sizes 60k,1M --window 16 --period 200
  sleep "$SECONDS_EACH"
  report
  overflows
}

# Four ranks a host, so each has shared memory with a standby to some peers and two rails to others.
case_eight_ranks_on_two_cores() {
  two_hosts 2
  start_job a b a b a b a b -- taskset -c 0,1 "$BML" check --seconds "$SECONDS_EACH" --json
  wait_job
  expect_clean_check rank0.out
  jq -r --arg warnings "$(cat rank?.err | grep -c . || true)" \
    '"\(.messages.received) messages, \($warnings) warnings, \(.events | length) events"' rank0.out
  rm rank0.out
}

case_a_rank_that_is_stopped_nine_tenths_of_the_time() {
  two_sound_rails
  start_stream --sizes 8,1000,32k,1M --window 8 --period 100
  local end=$((SECONDS + SECONDS_EACH)) length
  while ((SECONDS < end)); do
    length=$((1 + RANDOM % 30))
    kill -STOP "${PID[rank1]}"
    sleep "$((9 * length))e-3"
    kill -CONT "${PID[rank1]}"
    sleep "${length}e-3"
  done
  report
}

run_cases "$@"
