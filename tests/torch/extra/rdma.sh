#!/usr/bin/env bash
# An unchanged script under torchrun, on Soft-RoCE in the guest, where PyTorch is slow to start.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../../lib.sh"
# shellcheck source=tests/torch.sh
source "$TESTS/torch.sh"
TIME_LIMIT=1700

case_training_loses_rdma_and_finishes_on_tcp() {
  use_torch
  # An emulated processor takes other paths through the arithmetic, so Gloo must run on it too.
  export STEPS=12
  train_on_gloo ddp fsdp
  redirect
  # Shared memory would otherwise carry everything, and TCP could win a slow start.
  export BML_MCA_btl=openib,tcp BML_MCA_bml_connect_timeout=60s
  touch hold
  spawn job torchrun --standalone --nproc-per-node 2 "$TESTS/torch/train.py" ddp fsdp
  while_running job grep -q FLOWING job.out
  ip link set d0 down
  rm hold
  await job
  expect_gloos_weights job.out
  expect_text job.err "openib:${RDMA_DRIVER}0:1 failed \(.*\); traffic moved to tcp:lo"
  read_traffic job.err
  # A step moves over 5 MB each way. RDMA had 22 steps, and TCP the last two.
  expect_json job.err.json 'map(select(.transport == "openib")) | length == 2 and all(.received > 20 * 5000000)'
  expect_json job.err.json 'map(select(.transport == "tcp")) | length == 2 and all(.received > 5000000)'
  grep -h -e RESULT -e traffic job.out job.err
}

if in_guest; then
  run_cases "$@"
  exit
fi
if ! reason=$("$TESTS/rdma-guest" -p 2>&1); then
  cannot_run torch/extra/rdma "$reason"
  exit
fi
fetch_torch "$@"
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT
cd "$scratch"
"$TESTS/rdma-guest" -m 4096 -t 1800 env RDMA_DRIVER=rxe BML_BIN="$BML_BIN" TORCH="$TORCH" VERBOSE="${VERBOSE:-}" "$SCENARIO" "$@"
