#!/usr/bin/env bash
# Hundreds of interfaces come and go under a job. Its memory, descriptors and idle work must not grow.
# shellcheck source=tests/steps.sh
source "$(dirname "$0")/../../steps.sh"
# shellcheck source=tests/roaming.sh
source "$TESTS/roaming.sh"
TIME_LIMIT=3600

wake_ups() { cat "/proc/${PID[rank0]}"/task/*/status | awk '
  $1 == "Name:" { ours = $2 == "bml-progress" } ours && $1 == "voluntary_ctxt_switches:" { print $2 }'; }

# at_rest FILE: what rank 0 holds while the traffic pauses, and how often its progress thread wakes in 3 s.
at_rest() {
  local before
  touch pause
  until_rank 0 .paused
  sleep 2
  before=$(wake_ups)
  sleep 3
  jq -c --argjson wake_ups $(($(wake_ups) - before)) '{resident_pages, descriptors, $wake_ups}' rank0.json | tee "$1"
  rm pause
}

churn() {
  local round
  for ((round = $1; round < $2; round++)); do
    add_five_interfaces $round
    delete_five_interfaces $round
  done
}

case_nothing_grows() {
  two_hosts 1
  limit_rail 0 200mbit
  start_stream --sizes 8,1M
  at_rest start
  churn 0 15
  at_rest early
  churn 15 "${ROUNDS:-100}"
  at_rest late
  finish_stream
  # The reporting thread holds a descriptor now and then.
  # shellcheck disable=SC2016
  expect_json late --slurpfile early early --slurpfile start start '.wake_ups <= $start[0].wake_ups + 10
    and .descriptors <= $early[0].descriptors + 2 and .resident_pages <= $early[0].resident_pages + 512'
}

run_cases "$@"
