#!/usr/bin/env bash
# The torch.distributed backend on one host, and what `bml env torch` does and does not change.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"
# shellcheck source=tests/torch.sh
source "$TESTS/torch.sh"
TIME_LIMIT=400

check_module() {
  use_torch
  run job python "$TESTS/torch/$1.py"
  expect_count "$(grep -c '^def test_' "$TESTS/torch/$1.py")" job.out '^ok '
  grep 'NOT TESTED' job.out || true
}

case_operations() { check_module operations; }
case_groups() { check_module groups; }

# carriers NAME BACKEND...: a line for each, with what get_backend says and what carries it.
carriers() {
  spawn "$1" python -c '
import sys, torch, torch.distributed as dist
print("loaded" if "bml" in sys.modules else "not loaded")
for asked in sys.argv[1:]:
    dist.init_process_group(asked or None, store=dist.HashStore(), rank=0, world_size=1)
    group = dist.new_group()
    dist.all_reduce(torch.ones(1), group=group)
    print(asked, dist.get_backend(), group._get_backend(torch.device("cpu")).name(), sep=",")
    dist.destroy_process_group()' "${@:2}"
}

expect_lines() { [[ $(grep -v '^\[Gloo\]' "$1") == "$(printf '%s\n' "${@:2}")" ]] || fail "$1 is not: ${*:2}"; }

case_only_the_exports_replace_gloo() {
  use_torch
  carriers plain gloo '' bml
  redirect
  TORCH_DISTRIBUTED_DEBUG=DETAIL carriers redirected gloo '' cpu:gloo bml
  await plain
  await redirected
  expect_lines plain.out 'not loaded' gloo,gloo,gloo ,undefined,gloo bml,bml,bml
  expect_lines redirected.out 'not loaded' gloo,gloo,bml ,undefined,bml cpu:gloo,cpu:gloo,bml bml,bml,bml
  run_expecting 2 option "$BML" env torch --require
}

case_gloo_never_runs_unnoticed() {
  use_torch
  redirect
  PYTHONPATH='' carriers missing gloo
  mkdir -p broken/bml
  echo 'raise ImportError("a broken library")' >broken/bml/__init__.py
  PYTHONPATH=broken:$PYTHONPATH carriers broken gloo
  run explicit python -c 'import torch.distributed as d; d.ProcessGroupGloo(d.HashStore(), 0, 1).barrier().wait()'
  expect_text explicit.err 'runs on Gloo, without failover'
  await missing failure
  expect_text missing.err 'this Python has not loaded bml: install the bml package'
  await broken failure
  expect_lines broken.out 'not loaded'
  expect_text broken.err 'ImportError: a broken library'
}

case_habits_of_training_scripts() {
  use_torch
  redirect
  run job torchrun --standalone --nproc-per-node 2 "$TESTS/torch/habits.py"
  expect_count 2 job.out '^done$'
  expect_bytes job.err 2 10000 sm
  expect_no_text job.err 'Traceback|^bml: (warning|error)'
}

# tests/torch/extra/suite.sh runs all of it.
case_a_part_of_pytorchs_suite() {
  use_torch
  redirect
  run_suite part gloo bml '^test_(DistributedDataParallelCPU|all_gather_coalesced_complex|all_reduce_coalesced_max|all_reduce_sum_async|gather_object|scatter_full_group|send_recv_any_source_autograd_profiler|sparse_all_reduce_sum|monitored_barrier_gloo_(subgroup|rank_0_timeout))$'
  expect_json part.json 'length == 10 and all(.[]; .verdict == "passed")'
}

fetch_torch "$@"
run_cases "$@"
