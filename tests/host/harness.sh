#!/usr/bin/env bash
# The harness itself: a scenario that is wrong, slow or impossible must never count as a pass.
# It mostly waits.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"

# scenario BODY: writes a file with one case.
scenario() {
  printf 'source %q\nTIME_LIMIT=%s\ncase_it() { %s; }\nrun_cases "$@"\n' \
    "$TESTS/lib.sh" "${LIMIT:-60}" "$1" >scenario.sh
}

case_failures_are_counted() {
  local body
  for body in 'false; true' 'run x false' 'echo {} >r; expect_json r .ok' ': >r; expect_json r true' \
    'expect_no_text absent x' 'exit 77' 'syntax (error'; do
    scenario "$body"
    run_expecting 1 runner "$TESTS/run" scenario.sh
    expect_text runner.out '^0 passed, 1 failed, 0 skipped$'
  done
}

case_an_assertion_about_what_is_missing_fails() {
  local filter
  echo '{"n": 1, "none": null, "empty": [], "rails": {"tcp:lo": {"bytes": 2}}, "list": [{"a": 1}]}' >r
  # shellcheck disable=SC2016
  for filter in '.m < 1' '.m == .k' '.m != 1' '.m | not' '.m + .n == 1' '(.m | length) == 0' \
    '.none < 1' '1 >= .none' '(.empty | max) <= 1' '.empty | all' '.empty | all(. == 1)' \
    'all(.empty[]; false)' 'all(.list[]; .b != 1)' '.rails["sm"].bytes != 1' '.rails."sm" == null' \
    '.list[1] == null' '.list[-2] == null' '. as $r | $r.list[0].b == null' '{m} == {m: null}' \
    '"\(.m)" == "null"' '.list | map(.b) | unique | length == 1' 'true, .m'; do
    ! (expect_json r "$filter") 2>complaint || fail "this passed: $filter"
    expect_text complaint 'there is no|null has no order|all of nothing'
  done
  # shellcheck disable=SC2016
  for filter in '.n < 1.5 and .n <= 1 and .n >= 1 and .n > 0 and .none == null' '.m? == null' \
    '[.n < 1, .n > 1, .n <= 0, .n >= 2, all(1, 2; . == 1)] | any | not' '.list[-1].a == .n' \
    '.rails["tcp:lo"].bytes == 2' '.list[:1] == [{a: .n}]' '{n, "k": .n} == {n: 1, k: 1}' \
    '"a.b \"\(.n)[.c]" == "a.b \"1[" + ".c]"' 'if .n == 1 then [.n] else [] end == [1]' \
    '.list[.n - 1] | (.a |= . + 1) == {a: 2}' 'any(.empty[]; .a) | not'; do
    expect_json r "$filter"
  done
}

case_a_case_has_the_settings_of_its_file_and_not_the_callers() {
  # shellcheck disable=SC2016
  scenario '[[ ${!BML_MCA_*} == BML_MCA_files ]]'
  sed -i '1a export BML_MCA_files=1' scenario.sh
  run runner BML_MCA_callers=1 "$TESTS/run" scenario.sh
}

case_a_slow_case_is_stopped_and_its_processes_are_shown() {
  LIMIT=3 scenario 'setsid sleep 601 & sleep 600'
  run_expecting 1 runner "$TESTS/run" scenario.sh
  expect_text runner.out 'out of time'
  expect_text runner.out ' sleep 600$'
  expect_text runner.out ' sleep 601$'
  ! pgrep -x sleep || fail "the case's processes outlived it"
}

case_a_skip_fails_only_in_ci() {
  scenario 'need no-such-program'
  run runner CI= "$TESTS/run" scenario.sh
  expect_text runner.out '^0 passed, 0 failed, 1 skipped$'
  run_expecting 1 runner CI=true "$TESTS/run" scenario.sh
}

case_hosts_have_their_own_names_and_rails() {
  two_hosts 2
  start_job a b -- sh -c 'hostname; ip -brief address; ls /sys/class/net'
  wait_job
  expect_text rank1.out '^b$'
  expect_text rank1.out 'UP +198.18.1.2/24'
  expect_text rank0.out '^rail1$'
}

run_cases "$@"
