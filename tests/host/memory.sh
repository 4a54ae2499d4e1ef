#!/usr/bin/env bash
# alloc_mem and shared memory leave the program its descriptors, its limits and its forks.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"
# shellcheck source=tests/memory.sh
source "$TESTS/memory.sh"

# over_sm [WORD...] -- SCENARIO [NUMBER...]: a run that logs nothing.
over_sm() {
  run_memory BML_MCA_btl=sm,self BML_MCA_bml_suspect_timeout=60s BML_MCA_bml_connect_timeout=60s "$@"
  expect_no_text rank0.err .
  expect_no_text rank1.err .
}

case_descriptors_do_not_grow_and_every_allocation_is_mapped() {
  over_sm prlimit --nofile=1024 -- many 2000 256
  expect_json rank1.out '. == 2000'
  over_sm prlimit --nofile=64 -- many 40 4096
  expect_json rank1.out '. == 40'
}

case_freed_memory_goes_back_and_new_memory_is_zero() {
  over_sm -- churn
  # So short a file that its ranges are used again.
  over_sm prlimit --fsize=$((8 << 20)) -- churn
}

case_memory_beyond_a_file_size_limit_is_copied() {
  over_sm prlimit --fsize=$((8 << 20)) -- many 20 1024
  expect_json rank1.out '. == 8'
}

case_a_receiver_keeps_most_of_a_limited_address_space() {
  over_sm prlimit --as=$((1 << 30)) -- many 50 4096
  expect_json rank1.out '. == 32'
}

case_memory_works_without_proc() {
  need_namespaces
  over_sm unshare --mount sh -c 'mount -t tmpfs none /proc && exec "$@"' sh -- many 100 256
}

case_a_child_gets_a_copy() {
  over_sm -- inherit 4 1
  over_sm -- inherit 4097 1
}

case_a_child_keeps_what_is_too_large_to_copy() {
  over_sm -- inherit $((129 << 10)) 0
}

case_closed_standard_streams_stay_closed() {
  over_sm -- closed-streams
}

case_a_child_holds_nothing_of_a_killed_rank() {
  export BML_MCA_btl=sm,self
  expect_death_behind_a_child
}

run_cases "$@"
