#!/usr/bin/env bash
# What TCP's checksums cost between two namespaces, on rails that are not shaped.
# instructions.sh counts what they add to a small message.
# shellcheck source=tests/bench/common.bash
source "$(dirname "$0")/common.bash"
# shellcheck source=tests/lib.sh
source "$BENCH/../lib.sh"
export VERBOSE=1
TIME_LIMIT=900

bench() {
  start_job a b -- "$BENCH/pinned" 1 "$BML" bench --json --sizes 8,32k,1M,4M --mca btl tcp,self "$@"
  wait_job 0
  cat rank0.out
  cat rank?.err >&2
  rm rank?.{out,err}
}

checked() { bench; }
unchecked() { bench --mca btl_tcp_checksum never; }

# over RAILS
over() {
  two_hosts "$1"
  take_turns results checked unchecked
  print_ratios results checked
}

case_one_rail() { over 1; }
case_two_rails() { over 2; }

run_cases "$@"
