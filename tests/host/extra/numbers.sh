#!/usr/bin/env bash
# More messages than 32 bits can count. It takes minutes, with an optimised build.
# shellcheck source=tests/habits.sh
source "$(dirname "$0")/../../habits.sh"

TIME_LIMIT=3600

case_a_large_send_outlasts_four_billion_small_ones() {
  build_habits
  start_local_job 2 ./habits long_run
  wait_job 0
  expect_json rank1.out '.flushed_early == false'
}

run_cases "$@"
