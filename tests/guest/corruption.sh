#!/usr/bin/env bash
# Bytes are altered under RDMA. Soft-iWARP runs without its CRC, so bml's own must catch them.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"
# shellcheck source=tests/rdma.sh
source "$TESTS/rdma.sh"
# shellcheck source=tests/faults.sh
source "$TESTS/faults.sh"

# Packets between two ranks of one guest cross loopback, whichever address they have.
readonly ON_THE_DEVICE='ip daddr 198.19.0.1'
readonly SEND='@ih,16,2 1 @ih,24,8 0x43 meta length > 2000'
readonly READ_RESPONSE='@ih,16,1 1 @ih,24,8 0x42 meta length > 1000'
readonly REQUEST='@ih,0,80 0x4d504120494420526571' REPLY='@ih,0,80 0x4d504120494420526570'

start() {
  use_rdma btl_tcp_if_include=lo bml_suspect_timeout=2s bml_failback_delay=10ms "$@"
  RAIL=".rails[\"openib:${RDMA_DRIVER}0:1\"]"
  start_ranks 2 "$BML_BIN/stream" --sizes 3000,200k --period 200
}

has_blamed() {
  holds "$1" "any(.events[]; .from == \"openib:${RDMA_DRIVER}0:1\" and (.cause // \"\" | test(\"$2\")))"
}

# Rank 1 sends long frames too, as probes. The first to be altered ends the connection.
either_has_blamed() { has_blamed 1 "$1" || has_blamed 0 "$1"; }

until_rdma_reads() { until_grown 1 "$RAIL.read"; }

# altered_for_a_while WHAT MATCH: WHAT is the part that the cause must name.
altered_for_a_while() {
  alter - 200 "$ON_THE_DEVICE $2"
  eventually either_has_blamed "$1 was altered on the way"
  expect_altered -
  stop_altering -
  until_rank 1 "$RAIL.state == \"active\""
  until_rdma_reads
}

# RoCE's own CRC drops an altered packet, so there the fault is only rehearsed.
case_altered_frames_and_reads_are_caught_and_the_rail_returns() {
  if [[ $RDMA_DRIVER == siw ]]; then
    start
    until_rank 1 "$RAIL.read > 0 and .rails[\"tcp:lo\"].state == \"standby\""
    altered_for_a_while 'a frame' "$SEND"
    altered_for_a_while 'an RDMA read' "$READ_RESPONSE"
  else
    start bml_inject=openib:corrupt=2%@1
    eventually has_blamed 1 'wrong checksum injected'
    # It soon fails again, perhaps before the sender trusts it with a key.
    until_grown 1 "$RAIL.received"
  fi
  finish_stream
}

# Either guest can have a Soft-iWARP device, so each takes one half of the work.
case_an_altered_request_or_reply_is_no_sign_of_death() {
  local opening=$REQUEST
  if [[ $RDMA_DRIVER != siw ]]; then
    rdma link delete rxe0
    rdma link add siw0 type siw netdev d0
    RDMA_DRIVER=siw opening=$REPLY
  fi
  start btl=openib,self bml_refusal_timeout=1s
  until_rank 1 "$RAIL.read > 0"
  alter - 60 "$ON_THE_DEVICE $opening"
  # An altered frame ends the connection that there is.
  alter - 200 "$ON_THE_DEVICE $SEND"
  eventually has_altered - 12
  stop_altering -
  until_rdma_reads
  finish_stream
}

run_cases "$@"
