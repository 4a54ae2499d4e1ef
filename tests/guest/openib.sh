#!/usr/bin/env bash
# The openib transport by itself: the tests of btl-openib that need a device.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"

TIME_LIMIT=600

# The newest build of the tests that has a binding. Others may lie beside it.
find_tests() {
  local candidate
  while read -r _ candidate; do
    if [[ $("$candidate" --list) == *built_with_verbs* ]]; then
      program=$candidate
      return
    fi
  done < <(find "$BML_BIN/deps" -name 'openib_device-*' -executable -printf '%T@ %p\n' | sort -rn)
  skip "not built; run \`cargo test --no-run -p btl-openib --features openib\`"
}

# device_tests FILTER [OPTION...]: runs the tests whose names match, of which there must be some.
device_tests() {
  find_tests
  BML_DISPOSABLE_DEVICES=1 "${wrapper[@]}" "$program" --ignored --test-threads=1 --nocapture "$@" 2>&1 |
    tee tests.log
  expect_no_text tests.log 'running 0 tests'
}
wrapper=()

case_conformance() { device_tests conformance::; }
case_listening() { device_tests listening::; }
case_queues() { device_tests queues::; }
case_flood() { device_tests flood::; }
case_forking() { device_tests forking::; }
case_lifetime() { device_tests lifetime::; }
case_memory() { device_tests memory::; }
case_allocation() { device_tests allocation::; }
case_injected() { device_tests injected:: --skip limited::; }
case_ports() { device_tests device:: --skip the_second_device; }

case_writes() {
  find_tests
  [[ $("$program" --list) == *writes::* ]] || skip "it needs the feature openib, without openib-dlopen"
  device_tests writes::
}

case_locked_memory() {
  wrapper=(setpriv --bounding-set -ipc_lock --inh-caps -ipc_lock)
  device_tests limited::
}

case_device_removal() {
  rdma_device 1
  device_tests the_second_device
}

run_cases "$@"
