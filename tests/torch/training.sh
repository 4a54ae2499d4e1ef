#!/usr/bin/env bash
# An unchanged script under torchrun on two hosts. tests/torch/extra/faults.sh has every fault.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"
# shellcheck source=tests/torch.sh
source "$TESTS/torch.sh"
TIME_LIMIT=280

case_ddp_outlives_the_stores_rail() { train_through drop 0 static ddp; }
case_fsdp_outlives_the_stores_rail() { train_through down 0 c10d fsdp; }

fetch_torch "$@"
run_cases "$@"
