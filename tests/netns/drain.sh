#!/usr/bin/env bash
# An operator drains a port under a running job, services it, and undrains it.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"
# shellcheck source=tests/faults.sh
source "$TESTS/faults.sh"
# shellcheck source=tests/draining.sh
source "$TESTS/draining.sh"
# shellcheck source=tests/roaming.sh
source "$TESTS/roaming.sh"

# These cases expect no warning at all, so a busy machine must not pass for a sick rail.
be_patient() { export BML_MCA_bml_suspect_timeout=2s; }

has_no_connection() { [[ -z $(on a ss -Htn state established src "198.18.$1.1") ]]; }
is_stopped() { [[ $(ps -o state= -p "$1") == T ]]; }

# stop NAME: returns once the process has stopped.
stop() {
  kill -STOP "${PID[$1]}"
  eventually is_stopped "${PID[$1]}"
}

# expect_in_use RAIL RANK...: it is active in a new report of each, and goes on carrying bytes.
expect_in_use() {
  local rank
  for rank in "${@:2}"; do
    until_grown "$rank" ".rails[\"$1\"].bytes" 500000
    holds "$rank" ".rails[\"$1\"].state == \"active\"" || fail "rank $rank does not use $1"
  done
}

case_a_drained_port_goes_down_vanishes_and_returns_unreported() {
  two_hosts 2
  be_patient
  BML_MCA_btl_tcp_if_include=rail0,rail1 start_stream --sizes 8,5000,1M --window 6
  expect_in_use tcp:rail1 0 1
  drain a tcp:rail1
  expect_text drain.out '^tcp:rail1 is drained in 1 process\.'
  has_no_connection 1 || fail "the command returned with a connection still open"
  carried_without tcp:rail1 tcp:rail0

  ip -n a link set rail1 down
  carried_without tcp:rail1 tcp:rail0
  for host in a b; do
    run status --on $host "$BML" status --json
    expect_json status.out '.degraded == [] and any(..; . == "drained")'
  done
  drain a rail1
  expect_text drain.out '^tcp:rail1 is drained already'
  ip -n a link delete rail1
  carried_without tcp:rail1 tcp:rail0
  lay_rail rail1 198.18.7
  eventually listens_on a 198.18.7.1
  eventually listens_on b 198.18.7.2
  carried_without tcp:rail1 tcp:rail0

  undrain a tcp:rail1
  expect_text undrain.out '^tcp:rail1 is back in use in 1 process\.'
  expect_in_use tcp:rail1 0 1
  undrain a tcp:rail1
  expect_text undrain.out 'is not drained in any process'
  finish_stream
  expect_no_fault
}

case_the_last_path_is_refused_and_a_drained_one_is_the_last_resort() {
  two_hosts 2
  start_stream --sizes 8,300k --window 4
  drain b rail0
  run_expecting 1 refused --on a "$BML" drain --timeout 60 tcp:rail1
  expect_text refused.err 'tcp:rail1 was not drained, and nothing has changed'
  expect_text refused.err 'last path to rank 1 on b: tcp:rail0 leads to tcp:rail0, which is drained there; repair or undrain'
  carried_without tcp:rail0 tcp:rail1

  break_rail drop 1
  until_state tcp:rail0 active
  expect_in_use tcp:rail0 0 1
  cat rank?.err >job.log
  expect_text job.log 'WARN.*tcp:rail0 is drained, but carries traffic as a last resort'
  mend_rail drop 1
  until_state tcp:rail0 drained
  drain b rail0
  carried_without tcp:rail0 tcp:rail1
  finish_stream
}

# Rank 0 could do without rail0, but the peer of rank 2 has no other.
case_one_process_that_cannot_drain_holds_back_all() {
  two_hosts 2
  be_patient
  JOB_SIZE=4
  for rank in 0 1 2; do start_rank $rank 4 "$([[ $rank == 1 ]] && echo b || echo a)" "$BML_BIN/stream" --sizes 1M; done
  start_rank 3 4 b BML_MCA_btl_tcp_if_include=rail0 "$BML_BIN/stream" --sizes 1M
  until_state tcp:rail0 active
  run_expecting 1 refused --on a "$BML" drain --timeout 60 tcp:rail0
  expect_text refused.err "process [0-9]+: tcp:rail0 .* rank 3 on b"
  expect_in_use tcp:rail0 0 1 2 3
  finish_stream
  expect_no_fault
}

case_a_stopped_process_or_a_killed_command_changes_nothing() {
  two_hosts 2
  be_patient
  start_job a b a b -- "$BML_BIN/stream" --sizes 1M
  until_state tcp:rail1 active
  stop rank2
  run_expecting 1 refused --on a "$BML" drain tcp:rail1
  expect_text refused.err "process ${PID[rank2]} is stopped"
  # Rank 0 is connected to it, but not through that port.
  drain a --skip-silent tcp:rail1
  undrain a --skip-silent tcp:rail1
  expect_text undrain.err "process ${PID[rank2]} is stopped, and is left out"
  kill -CONT "${PID[rank2]}"
  expect_in_use tcp:rail1 0 2

  # Rank 3 cannot answer, so the command is still waiting when it is killed.
  stop rank3
  spawn killed --on a "$BML" drain --timeout 100 tcp:rail1
  eventually has_a_decision rank0
  eventually has_a_decision rank2
  kill -KILL "${PID[killed]}"
  await killed 137
  kill -CONT "${PID[rank3]}"
  expect_in_use tcp:rail1 0 1 2 3

  drain a tcp:rail1
  expect_text drain.out '^tcp:rail1 is drained in 2 processes\.'
  carried_without tcp:rail1 tcp:rail0
  finish_stream
  expect_no_fault
}

has_a_decision() { [[ -n $(find "/proc/${PID[$1]}/fd" -lname '*bml-drain*' 2>/dev/null) ]]; }

# Host a has two subnets that b is not on, and reaches b by one default route.
case_a_rail_that_is_routed_out_of_the_drained_port_is_no_alternative() {
  two_hosts 2
  ip -n b -batch - <<<'link add far type veth peer name end
    link set far up
    link set end up
    address add 198.19.0.2/24 dev far'
  ip -n a route add default via 198.18.0.2
  JOB_SIZE=2
  start_rank 0 2 a "$BML_BIN/stream"
  start_rank 1 2 b BML_MCA_btl_tcp_if_include=far "$BML_BIN/stream"
  until_rank 0 '.rails["tcp:rail1"].state | IN("active", "standby")'
  run_expecting 1 refused --on a "$BML" drain --timeout 60 rail0
  expect_text refused.err 'tcp:rail1 is routed out of the same port'
  finish_stream
}

case_wrong_names_and_an_idle_host_are_explained() {
  two_hosts 3
  run none --on a "$BML" drain tcp:rail0
  expect_text none.out '^No bml process runs in this network namespace'
  run_expecting 2 none --on a "$BML" drain tcp:rial0
  expect_text none.err 'this host has no module "tcp:rial0"'
  BML_MCA_btl_tcp_if_include=rail0,rail1 start_stream
  run_expecting 2 misspelt --on a "$BML" drain tcp:rial0
  expect_text misspelt.err 'no running process has a module "tcp:rial0"; choose from .*tcp:rail0, tcp:rail1'
  run unused --on a "$BML" drain rail2
  expect_text unused.out '^No process that was asked uses rail2'
  drain a --dry-run rail0
  expect_text drain.out '^tcp:rail0 can be drained'
  until_grown 0 .messages
  holds 0 '.rails["tcp:rail0"].state != "drained"' || fail "a dry run has drained the rail"
  finish_stream
}

case_an_interface_stands_for_those_that_are_stacked_on_it() {
  two_hosts 2
  ip -n a -batch - <<<'address flush dev rail1
    link add upper link rail1 up type macvlan
    address add 198.18.1.1/24 dev upper'
  start_stream
  drain a rail1
  expect_text drain.out '^tcp:upper is drained'
  until_rank 1 '.rails["tcp:rail1"].state == "drained"'
  finish_stream
}

run_cases "$@"
