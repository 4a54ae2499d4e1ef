#!/usr/bin/env bash
# `bml bench` over openib beside perftest, in one guest. Time there is emulated, so only the
# ratios mean anything. On hardware, run the same three programs across two hosts.
# shellcheck source=tests/bench/common.bash
source "$(dirname "$0")/common.bash"
# shellcheck source=tests/lib.sh
source "$BENCH/../lib.sh"
export VERBOSE=1
TIME_LIMIT=1500
ROUNDS=${RDMA_ROUNDS:-${ROUNDS:-9}}

bml() {
  "$BML" bench -n 2 --json --scale 0.05 --alloc-mem --mca btl openib,self --mca bml_suspect_timeout 2s
}

# pair PROGRAM OPTION...: prints the client's output.
pair() {
  local options=(-d "${RDMA_DRIVER}0" -R -F -p $((20000 + RANDOM % 10000)) "${@:2}")
  taskset -c 0 "$1" "${options[@]}" &>/dev/null &
  eventually is_listening
  taskset -c 1 "$1" "${options[@]}" 198.19.0.1 2>&1
  wait $!
}
is_listening() { rdma resource show cm_id | grep -q 'LISTEN.*comm ib_'; }
result_row() { grep -A1 '#bytes' | tail -n 1; }

perftest() {
  pair ib_send_lat -s 8 -n 1000 | result_row |
    awk '{ printf "{\"metric\":\"latency_us\",\"bytes\":8,\"value\":%s}\n", $5 }'
  pair ib_read_bw -s 4194304 -n 64 -t 16 | result_row |
    awk '{ printf "{\"metric\":\"bandwidth_mbps\",\"bytes\":4194304,\"value\":%f}\n", $4 * 1.048576 }'
}

# perftest's figure is the median trip, which leaves out every pause. This is bml's statistic.
in_batches() {
  pair ib_send_lat -s 8 -n 1000 --report-unsorted |
    awk -F , '/^[0-9]+,/ { sum += $2; if (++trips % 20 == 0) { print sum / 20; sum = 0 } }' |
    jq -sc "$STATISTICS"'{metric: "latency_us", bytes: 8, value: median}'
}

case_beside_perftest() {
  need ib_send_lat ib_read_bw
  take_turns results bml perftest in_batches
  print_ratios results bml perftest
  print_ratios results bml in_batches
}

if in_guest; then
  run_cases "$@"
else
  for driver in ${RDMA_DRIVERS:-rxe siw}; do
    "$TESTS/rdma-guest" -t $TIME_LIMIT env RDMA_DRIVER="$driver" RDMA_ROUNDS="$ROUNDS" BML_BIN="$BML_BIN" "$SCENARIO"
  done
fi
