#!/usr/bin/env bash
# The instructions that an 8-byte message over shared memory costs, by callgrind, and what TCP's
# checksums add to one.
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

# profile CALLS TRANSPORT: prints how many messages it passed.
profile() {
  rm -f profile*
  # Under callgrind a program is so slow that a sound rail could be suspected.
  BML_MCA_bml_suspect_timeout=10s valgrind -q --tool=callgrind --callgrind-out-file=profile \
    --separate-threads=yes --compress-strings=no --zero-before=instructions::measure \
    "$BML_BIN/instructions" "$1" 2000 "$2"
}

# count CALLS
count() {
  local messages send receive
  messages=$(profile "$1" sm)
  send=$(cost_of sending)
  receive=$(cost_of receiving)
  jq -nc --argjson costs "{\"send\": $send, \"receive\": $receive, \"other_threads\": $(cost_of_other_threads)}" \
    "\$costs | to_entries[] | {metric: .key, bytes: 8, value: (.value / $messages)}"
  [[ -z ${KEEP:-} ]] || install -D profile-01 "$KEEP/$1.callgrind" -m 644
}

blocking() { count blocking; }
raw() { count raw; }
# What the transport's own functions cost at both ends together. The rest of a message's cost over
# TCP depends on which thread gets to poll.
over_tcp() {
  local messages
  messages=$(BML_MCA_btl=tcp,self BML_MCA_btl_tcp_checksum=$1 profile raw tcp)
  awk -v messages="$messages" '
    /^fn=/ { inside = /btl_tcp::|btl_core::(checksum|framing)::|crc32c::/ }
    /^calls=/ { getline; next }
    inside && /^[0-9+*-]/ { total += $2 }
    END { printf "{\"metric\": \"in_tcp\", \"bytes\": 8, \"value\": %f}\n", total / messages }' profile-*
}
checked() { over_tcp always; }
unchecked() { over_tcp never; }

instructions_of() {
  need_namespaces
  need valgrind "$BML_BIN/instructions"
  take_turns results "$@"
  print_values results
}

case_blocking() { instructions_of blocking; }
case_raw() { instructions_of raw; }
case_checksums() { instructions_of checked unchecked; }

run_cases "$@"
