#!/usr/bin/env bash
# One-sided access on one host: from C, and through a failover from shared memory to TCP.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"
# shellcheck source=tests/one-sided.sh
source "$TESTS/one-sided.sh"
# shellcheck source=tests/valgrind.sh
source "$TESTS/valgrind.sh"

TIME_LIMIT=600
export BML_MCA_btl_tcp_if_include=lo

# fails_over POINT [OPTION...]: shared memory fails after a second, or later if this machine is too
# slow to have used it by then.
fails_over() {
  local at=1
  need jq "$ONE_SIDED"
  until
    rm -f stop rank?.json
    start_job - - - -- BML_MCA_btl=sm,tcp "BML_MCA_bml_inject=sm:$1@0+${at}s" "$ONE_SIDED" "${@:2}"
    until_carried tcp:lo 1 2
    finish_one_sided true
    [[ $(strict_jq job.out --slurp 'all(.rails["sm:memory"].bytes > 1000000)') == true ]]
  do at=$((at * 4)); done
  expect_job 'moved("sm:memory"; "tcp:lo")'
  cat rank?.err >job.log
  expect_text job.log 'sm:memory failed'
}

case_shared_memory_stalls() { fails_over stall; }
case_shared_memory_is_reset() { fails_over reset --alloc-mem; }

build() {
  need cc
  ln -sf "$BML_BIN/libbml_ffi.so" libbml.so.0
  cc -std=c11 -g -Wall -Wextra -Wpedantic -Werror -I"$REPO/bml-ffi/include" \
    "$TESTS/c/one_sided.c" -o program libbml.so.0 -Wl,-rpath,"$PWD" -pthread -lm
  export BML_MCA_bml_{suspect,connect,close}_timeout=60s
}

# over 'TRANSPORT...' COMMAND...: the program checks that the transport carried its bytes.
over() {
  local transport
  for transport in $1; do
    run program BML_MCA_btl="$transport" "${@:2}"
    expect_no_text program.err .
  done
}

case_every_c_call_works_and_refuses_bad_arguments() {
  need valgrind
  build
  over 'sm tcp self' ./program calls
  over tcp "${VALGRIND[@]}" ./program calls
}

case_c11_atomics_are_atomic_with_remote_ones() {
  build
  over 'sm tcp self' ./program races
}

case_a_float_sum_leaves_the_target_s_thread_as_it_was() {
  build
  over 'sm tcp' ./program floats
}

case_a_forked_child_neither_accesses_nor_revokes() {
  build
  over 'sm tcp' ./program forks
}

# exits_over TRANSPORT [WRAPPER...]
exits_over() {
  run program BML_MCA_btl="$1" "${@:2}" ./program exits
  expect_text program.err 'at exit, .* were unfinished'
  expect_count 1 program.err .
}

case_a_process_exits_with_regions_exposed_and_operations_unfinished() {
  need valgrind
  build
  exits_over sm
  exits_over tcp "${VALGRIND[@]}" --leak-check=no
}

run_cases "$@"
