#!/usr/bin/env bash
# How soon a new or repaired path is in use, with default parameters, over TCP between two namespaces.
# The time runs from just before the change until a rank reports bytes on that path.
# shellcheck source=tests/bench/common.bash
source "$(dirname "$0")/common.bash"
# shellcheck source=tests/lib.sh
source "$BENCH/../lib.sh"
# shellcheck source=tests/faults.sh
source "$TESTS/faults.sh"
# shellcheck source=tests/roaming.sh
source "$TESTS/roaming.sh"
export VERBOSE=1
TIME_LIMIT=900

# time_change TITLE BEFORE START CHANGE: runs those three functions for each of some new jobs, and
# times rail1 from CHANGE on. Outages of 1 to 4.5 s meet the redials at every phase.
time_change() {
  two_hosts 1
  limit_rail 0 1gbit
  local count began bytes
  for ((count = 0; count < ${ROUNDS:-8}; count++)); do
    rm -f stop rank?.json
    $2
    start_job a b -- "$BML_BIN/stream" --sizes 4M --period 10
    until_rank 0 '.messages > 0'
    $3
    sleep "$((10 + count % 8 * 5))e-1"
    bytes=$(reading 0 '.rails["tcp:rail1"]?.bytes? // 0')
    began=$EPOCHREALTIME
    $4
    until_rank 0 "(.rails[\"tcp:rail1\"]?.bytes? // 0) > $bytes"
    # After a short outage, only the time of the report is known.
    reading 0 "(.in_use_since[\"tcp:rail1\"] | select(. > $began)) // .at | . - $began"
    finish_stream
    ip -n a link delete rail1
  done >results
  jq -rs --arg title "$1" "$STATISTICS"'"\($title): in use after \(median | short) s (longest \(max | short))"' results
  rm rank?.err
}

lay() { lay_rail rail1 198.18.1; }
lay_down() { lay && break_rail down 1; }
lay_silent() { lay && break_rail drop 1; }
bring_up() { mend_rail down 1; }
let_through() { mend_rail drop 1; }
delete() { until_carrying rail1 rail1 && ip -n a link delete rail1; }
take_address() { until_carrying rail1 rail1 && ip -n b -4 address flush dev rail1; }
give_another() { readdress b rail1 198.18.1.12/24; }

case_a_new_interface() { time_change 'a new interface' true true lay; }
case_down_at_the_start() { time_change 'down at the start' lay_down true bring_up; }
case_silent_from_the_start() { time_change 'silent from the start' lay_silent true let_through; }
case_deleted_and_made_again() { time_change 'deleted and made again' lay delete lay; }
case_a_new_address() { time_change 'a new address' lay take_address give_another; }

run_cases "$@"
