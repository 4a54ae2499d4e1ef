#!/usr/bin/env bash
# Whole jobs under the sick links of `bml_inject`, on the transports that have no checksum.
# It mostly waits.
# shellcheck source=tests/steps.sh
source "$(dirname "$0")/../steps.sh"

# rehearse TRANSPORT POINT OPTION...: with no other transport to flee to.
rehearse() {
  need jq "$BML_BIN/stream"
  start_local_job 2 "BML_MCA_btl=$1,self" "BML_MCA_bml_inject=$1:$2" "$BML_BIN/stream" "${@:3}"
  wait_job 0
  expect_json rank1.json ".messages > 0 and .messages == $(reading 0 .messages)
    and .rails[\"$(rail_of "$1")\"].bytes > 0"
}

# at_least SECONDS COMMAND...
at_least() {
  local start=${EPOCHREALTIME/./}
  "${@:2}"
  ((${EPOCHREALTIME/./} - start >= $1 * 1000000)) || fail "the link was not held back"
}

slow() { at_least 1 rehearse "$1" slow=8mbit --sizes 8,500k --rounds 4; }
lossy() { at_least 1 rehearse "$1" lossy=100%@0+0s..1200ms --sizes 8,500k --rounds 4; }
corrupt() {
  rehearse "$1" corrupt=5% --sizes 8,3000,500k --rounds 100
  cat rank?.err >job.log
  expect_text job.log 'wrong checksum injected by bml_inject'
}

case_slow_sm() { slow sm; }
case_slow_tcp() { slow tcp; }
case_lossy_sm() { lossy sm; }
case_lossy_tcp() { lossy tcp; }
case_corrupt_sm() { corrupt sm; }
case_corrupt_tcp() { corrupt tcp; }

run_cases "$@"
