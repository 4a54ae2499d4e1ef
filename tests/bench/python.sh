#!/usr/bin/env bash
# What a call from Python costs. In a job of one, an all-reduce is little else than the binding.
# shellcheck source=tests/bench/common.bash
source "$(dirname "$0")/common.bash"
# shellcheck source=tests/lib.sh
source "$BENCH/../lib.sh"
# shellcheck source=tests/python.sh
source "$TESTS/python.sh"
export VERBOSE=1

one_rank() { "$PYTHON" "$REPO/bml-py/tests/bench.py"; }
two_ranks() { "$BML" run -n 2 -- "$BENCH/pinned" 1 "$PYTHON" "$REPO/bml-py/tests/bench.py"; }
rust() { "$BML" run -n 2 -- "$BENCH/pinned" 1 "$BML" bench --only latency --sizes 8 --json; }

case_calls() {
  need_namespaces
  need_python_package
  take_turns results one_rank two_ranks rust
  print_values results
  print_ratios results two_ranks rust
}

run_cases "$@"
