#!/usr/bin/env bash
# The instructions that an 8-byte message over shared memory costs, by callgrind.
# KEEP=/some/folder keeps each case's last profile there, for callgrind_annotate.
ROUNDS=${ROUNDS:-3}
# shellcheck source=tests/bench/common.bash
source "$(dirname "$0")/common.bash"
# shellcheck source=tests/lib.sh
source "$BENCH/../lib.sh"
export VERBOSE=1
TIME_LIMIT=900

# cost_of MODULE: what calls into that module of the program cost, with all that they call.
cost_of() {
  awk -v module="=instructions::$1::" '
    /^fn=/ { inside = index($0, module) }
    /^cfn=/ { wanted = !inside && index($0, module) }
    /^calls=/ { getline; if (wanted) total += $2; wanted = 0 }
    END { if (!total) exit 1; printf "%.0f\n", total }' profile-01
}

# Work that a progress thread takes over is missing from the other two figures.
cost_of_other_threads() {
  awk 'FILENAME != "profile-01" && /^totals:/ { total += $2 } END { printf "%.0f\n", total }' profile-*
}

# count CALLS
count() {
  local messages send receive
  rm -f profile*
  # Under callgrind a program is so slow that a sound rail could be suspected.
  messages=$(BML_MCA_bml_suspect_timeout=10s valgrind -q --tool=callgrind --callgrind-out-file=profile \
    --separate-threads=yes --compress-strings=no --zero-before=instructions::measure \
    "$BML_BIN/instructions" "$1" 2000)
  send=$(cost_of sending)
  receive=$(cost_of receiving)
  jq -nc --argjson costs "{\"send\": $send, \"receive\": $receive, \"other_threads\": $(cost_of_other_threads)}" \
    "\$costs | to_entries[] | {metric: .key, bytes: 8, value: (.value / $messages)}"
  [[ -z ${KEEP:-} ]] || install -D profile-01 "$KEEP/$1.callgrind" -m 644
}

blocking() { count blocking; }
raw() { count raw; }

instructions_of() {
  need_namespaces
  need valgrind "$BML_BIN/instructions"
  take_turns results "$1"
  print_values results
}

case_blocking() { instructions_of blocking; }
case_raw() { instructions_of raw; }

run_cases "$@"
