#!/usr/bin/env bash
# All of PyTorch's distributed_test.py: on Gloo, on bml in Gloo's place, and on bml by name.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../../lib.sh"
# shellcheck source=tests/torch.sh
source "$TESTS/torch.sh"
export VERBOSE=1
TIME_LIMIT=3600

case_bml_passes_what_gloo_passes() {
  use_torch
  run_suite gloo gloo gloo
  expect_json gloo.json '[.[] | select(.verdict == "passed")] | length > 100'
  run_suite by_name bml bml
  eval "$("$BML" env torch)"
  run_suite redirected gloo bml

  jq -s 'map(with_entries(select(.value.verdict == "passed")) | keys) | .[0] - .[1]' gloo.json redirected.json >missed.out
  # Asked for Gloo, this one expects DDP's log to count Gloo's threads. It passes by name.
  expect_json missed.out '. == ["test_ddp_logging_data_cpu"]'
  rm redirected.err
  expect_json by_name.json 'all(.[]; .verdict != "failed")'
  # By name, the suite itself leaves out the cases that it keeps for a list of backends.
  jq -s '.[1] as $ours | .[0] | with_entries(select(.value.verdict == "passed") | .value = $ours[.key])
    | map_values(select(.verdict != "passed"))' gloo.json by_name.json >left_out
  expect_json left_out '[.[] | select(.verdict != "skipped" or (.why | test("gloo"; "i") | not))] == []'
  jq -r '"by_name: \(length) of those that Gloo passes are only for Gloo: \(keys | join(" "))"' left_out
}

fetch_torch "$@"
run_cases "$@"
