# shellcheck shell=bash
# Runs the two ranks of tests/c/memory.c. Source it after lib.sh.

# start_memory [WORD...] -- SCENARIO [NUMBER...]: the words come before the program.
start_memory() {
  local prefix=() built=$PWD
  while [[ $1 != -- ]]; do
    prefix+=("$1")
    shift
  done
  # Compiling is slow in the guest, so its cases share one build.
  ! in_guest || built=/run/tmp
  if [[ ! -e $built/memory ]]; then
    need cc
    ln -sf "$BML_BIN/libbml_ffi.so" "$built/libbml.so.0"
    cc -std=c11 -Wall -Wextra -Werror -I"$REPO/bml-ffi/include" "$TESTS/c/memory.c" \
      -o "$built/memory" "$built/libbml.so.0" -Wl,-rpath,"$built"
  fi
  rm -f card?
  start_job - - -- "${prefix[@]}" "$built/memory" "${@:2}"
}

run_memory() {
  start_memory "$@"
  # shellcheck disable=SC2119
  wait_job
}

# The peer timeout is beyond the case's limit.
expect_death_behind_a_child() {
  start_memory -- orphan
  await rank1 137
  eventually grep -q checked rank1.out
  expect_no_text rank1.out 'the child holds'
  await rank0
}
