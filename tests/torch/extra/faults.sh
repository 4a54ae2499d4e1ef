#!/usr/bin/env bash
# DDP and FSDP2 under torchrun on two hosts, through each fault. The store's connection is on rail0.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../../lib.sh"
# shellcheck source=tests/torch.sh
source "$TESTS/torch.sh"
TIME_LIMIT=280

# tests/torch/training.sh has ddp with rail0 dropped, and fsdp with rail0 down.
case_ddp_down_0() { train_through down 0 static ddp; }
case_ddp_slow_0() { train_through slow 0 c10d ddp; }
case_ddp_drop_1() { train_through drop 1 c10d ddp; }
case_fsdp_drop_0() { train_through drop 0 c10d fsdp; }
case_fsdp_slow_1() { train_through slow 1 static fsdp; }
case_fsdp_down_1() { train_through down 1 static fsdp; }

# The agents' heartbeats go on for longer than they would wait for a dead connection.
case_agents_keep_their_heartbeats() {
  use_torch
  need nft
  redirect
  two_hosts 2
  touch hold
  start_torchrun c10d --rdzv-conf read_timeout=10,keep_alive_interval=3 "$TESTS/torch/train.py" ddp
  while_running a grep -q FLOWING a.out b.out
  break_rail drop 0
  sleep 25
  rm hold
  await_torchrun
  expect_text job.out '^RESULT'
  expect_no_text job.err 'Traceback|heartbeat|not protected'
}

# Both workers fail twice, and start again on the same store.
case_workers_restart() {
  use_torch
  redirect
  two_hosts 2
  cat >flaky.py <<'END'
import os, torch, torch.distributed as dist
attempt = int(os.environ["TORCHELASTIC_RESTART_COUNT"])
dist.init_process_group("gloo")
dist.all_reduce(count := torch.ones(1))
if attempt < 2:
    os._exit(1)
print("RESULT", int(count))
dist.destroy_process_group()
END
  start_torchrun static --max-restarts 2 flaky.py
  await_torchrun
  expect_count 2 job.out '^RESULT 2$'
  expect_bytes job.err 2 1 tcp
}

# The two commands of the README.
case_four_ranks_on_one_host() {
  use_torch
  redirect
  run job torchrun --nproc-per-node 4 "$TESTS/torch/train.py" ddp fsdp
  expect_count 2 job.out '^RESULT'
  expect_bytes job.err 4 $((80 * 5000000)) sm
}

fetch_torch "$@"
run_cases "$@"
