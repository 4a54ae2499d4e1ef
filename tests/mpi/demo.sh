#!/usr/bin/env bash
# scripts/demo, which `make demo` runs.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"

TIME_LIMIT=300

start_demo() {
  need_namespaces
  need mpicc.openmpi "$BML_BIN/libbml_provider.so"
  spawn demo "$@" "$REPO/scripts/demo" "$BML_BIN"
}

# What the demo could leave behind. The case has a list of processes to itself.
surroundings() {
  hostname
  cat /etc/hosts /proc/self/mounts
  ip -brief link
  find /run . -not -name 'demo.*' -not -name before
}
job_is_gone() { ! pgrep -x 'steps|orted|mpirun|unshare' >/dev/null; }

case_a_rail_is_pulled_named_repaired_and_drained() {
  surroundings >before
  # A setting of the caller's would take the job off its rails.
  start_demo BML_MCA_btl=sm
  await demo
  diff before <(surroundings)
  awk '/^== / { file = "step" $2 + 0 } { print >file }' demo.out

  expect_text step2 'eth1 has just carried [1-9]'
  expect_text step3 'eth1 has just carried 0 MB, and eth2 [1-9]'
  expect_text step4 'warning: .*node2.*: tcp:eth1 '
  expect_text step4 '^  node2 tcp:eth1 +eth1 is down'
  expect_text step5 'eth1 has just carried [1-9]'
  expect_text step6 '^tcp:eth1 is drained in 1 process'
  expect_text step6 'eth1 has just carried 0 MB, and eth2 [1-9]'
  expect_text step6 'tcp:eth2 is the last path'
  expect_text step6 'drew 0 warnings'
  expect_text step6 'eth1 has just carried [1-9]'
  expect_text demo.out '^finished [0-9]+ steps, all sums correct$'
  # The page has the same commands.
  diff <(grep '^node[12]\$ ' demo.out) <(grep '^node[12]\$ ' "$REPO/docs/walk-through.md")
}

case_an_interrupt_leaves_nothing_behind() {
  surroundings >before
  start_demo
  until pgrep -x steps >/dev/null; do
    kill -0 "${PID[demo]}"
    sleep 0.05
  done
  kill -INT "${PID[demo]}"
  await demo 130
  eventually job_is_gone
  diff before <(surroundings)
}

case_without_namespaces_it_says_what_to_do() {
  mkdir bin
  printf '#!/bin/sh\necho "unshare: Operation not permitted" >&2\nexit 1\n' >bin/unshare
  chmod +x bin/unshare
  start_demo PATH="$PWD/bin:$PATH"
  await demo 1
  expect_text demo.err 'cannot make the namespaces.*Operation not permitted'
  expect_text demo.err 'In a container, start it with --privileged'
  expect_no_text demo.out .
}

run_cases "$@"
