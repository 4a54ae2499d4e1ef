#!/usr/bin/env bash
# The Python package's own tests, which are in bml-py/tests, and a job whose rail dies.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"
# shellcheck source=tests/python.sh
source "$TESTS/python.sh"

# PYTEST_ADDOPTS="-k NAME" narrows it.
pytest() {
  need_namespaces
  need_python_package
  run pytest "$PYTHON" -m pytest -q --tb=short -o faulthandler_timeout=20 -o faulthandler_exit_on_timeout=true "$REPO/bml-py/tests/test_$1.py"
  expect_no_text pytest.out skipped
}

case_messages() { pytest messages; }
case_collectives() { pytest collectives; }
case_asyncio() { pytest asyncio; }
case_signals_exits_and_forks() { pytest process; }
case_command_and_stubs() { pytest package; }
case_metrics() { pytest metrics; }

case_all_reduce_outlives_a_rail() {
  need_python_package
  two_hosts 2
  start_job a b -- "$PYTHON" "$REPO/bml-py/tests/rails.py"
  eventually test -e started0 -a -e started1
  ip -n a link set rail0 down
  touch cut
  wait_job
  for rank in 0 1; do
    expect_json rank$rank.out 'any(.lost[]; . == "tcp:rail0")
      and .sent["tcp:rail1"] > 4e6 and .sent["tcp:rail0"] == 0'
  done
}

run_cases "$@"
