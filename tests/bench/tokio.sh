#!/usr/bin/env bash
# Request and reply on tokio: bml's futures over TCP on loopback, beside tokio's own TcpStream.
# shellcheck source=tests/bench/common.bash
source "$(dirname "$0")/common.bash"
# shellcheck source=tests/lib.sh
source "$BENCH/../lib.sh"
export VERBOSE=1
TIME_LIMIT=600

OPTIONS=() WRAPPER=("$BENCH/pinned" 1)

rpc() { "$BML" run -n 2 --mca btl "$1" -- "${WRAPPER[@]}" "$BML_BIN/tokio-rpc" "${@:2}" "${OPTIONS[@]}"; }
tokio_tcp() { rpc tcp tcp; }
bml_tcp() { rpc tcp bml; }
bml_1000_pending() { rpc tcp bml --pending 1000; }
bml_sm() { rpc sm bml; }

compete() {
  local who
  need_namespaces
  take_turns results tokio_tcp bml_tcp bml_1000_pending bml_sm
  for who in bml_tcp bml_1000_pending bml_sm; do print_ratios results $who tokio_tcp; done
}

case_current_thread() { compete; }

# Two workers for each rank, on whichever cores the system gives them.
case_multi_thread() {
  OPTIONS=(--threads 2) WRAPPER=()
  compete
}

# Both ends have gone to sleep before each request.
case_after_a_pause() {
  OPTIONS=(--pause 3000)
  compete
}

case_idle() {
  OPTIONS=(--idle)
  need_namespaces
  ROUNDS=${ROUNDS:-3} take_turns results bml_1000_pending
  print_values results
}

run_cases "$@"
