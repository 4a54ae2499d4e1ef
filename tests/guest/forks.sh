#!/usr/bin/env bash
# RDMA and alloc_mem leave the program its standard streams and its forks, and raise no signal.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"
# shellcheck source=tests/rdma.sh
source "$TESTS/rdma.sh"
# shellcheck source=tests/memory.sh
source "$TESTS/memory.sh"

# With sm open, alloc_mem memory is shareable, as it is by default. Its rank keeps it out of use.
case_a_child_reads_registered_memory() {
  use_rdma btl=openib,sm,self btl_sm_exclusivity=1
  run_memory -- registered
  expect_json rank1.out '. == 4'
  # This makes libibverbs hide what it registers, as a call of ibv_fork_init by MPI would.
  run_memory RDMAV_FORK_SAFE=1 -- registered
  expect_json rank1.out '. == 4'
  run_memory OLD_KERNEL=1 -- registered
  expect_json rank1.out '. == 2'
  expect_no_text rank0.err .
}

case_a_child_holds_nothing_of_a_killed_rank_or_of_the_standard_streams() {
  use_rdma btl=openib,self
  run_memory -- closed-streams
  expect_death_behind_a_child
}

# It needs no device, but a kernel whose settings may be changed.
case_memory_that_cannot_be_committed_is_refused() {
  use_rdma btl=sm,self
  trap 'echo 0 >/proc/sys/vm/overcommit_memory; echo 50 >/proc/sys/vm/overcommit_ratio' EXIT
  echo 15 >/proc/sys/vm/overcommit_ratio
  echo 2 >/proc/sys/vm/overcommit_memory
  run_memory -- too-much "$(awk '$1 == "CommitLimit:" { print $2 }' /proc/meminfo)"
}

run_cases "$@"
