#!/usr/bin/env bash
# An RDMA port is drained under reads, and its device is removed and made again.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../../lib.sh"
# shellcheck source=tests/rdma.sh
source "$TESTS/rdma.sh"
# shellcheck source=tests/faults.sh
source "$TESTS/faults.sh"
# shellcheck source=tests/draining.sh
source "$TESTS/draining.sh"

case_a_drained_device_is_removed_and_returns_with_no_warning() {
  local device=${RDMA_DRIVER}0
  local port=openib:$device:1
  use_rdma
  # The guest may have one processor, which this script needs too.
  start_ranks 2 nice -n 10 "$BML_BIN/stream" --sizes 8,300k --window 2 --alloc-mem --period 200
  until_rank 1 ".rails[\"$port\"].read > 0"
  echo "reads are under way after $SECONDS s"
  run drain "$BML" drain --timeout 100 "$device"
  expect_text drain.out "^$port is drained in 2 processes"
  rdma link delete "$device"
  rdma link add "$device" type "$RDMA_DRIVER" netdev d0
  carried_without "$port" tcp:lo 600000
  run undrain "$BML" undrain --timeout 100 "$port"
  until_grown 1 ".rails[\"$port\"].read"
  touch stop
  end_ranks
  expect_no_fault
}

run_cases "$@"
