# shellcheck shell=bash
# Builds and steers tests/c/liveness.c. Source it after lib.sh.

build_liveness() {
  need cc jq
  ln -s "$BML_BIN/libbml_ffi.so" libbml.so.0
  cc -std=c11 -O1 -Wall -Wextra -Werror -I "$REPO/bml-ffi/include" "$TESTS/c/liveness.c" \
    libbml.so.0 -Wl,-rpath,"$PWD" -o liveness
}

# start_liveness HOST... -- ARGUMENT...: starts a job, and waits until each rank is ready.
start_liveness() {
  local hosts=() rank
  while [[ $1 != -- ]]; do
    hosts+=("$1")
    shift
  done
  build_liveness
  start_job "${hosts[@]}" -- "$PWD/liveness" "${@:2}"
  for rank in "${!hosts[@]}"; do eventually test -e "rank$rank.ready"; done
}

# until_reported: waits until each rank of the job has printed its report, or one has failed.
until_reported() {
  local rank
  for ((rank = 0; rank < JOB_SIZE; rank++)); do
    until [[ -s rank$rank.out ]]; do
      ! grep -q '^Error' rank*.err || fail "a rank failed"
      sleep 0.05
    done
  done
}

milliseconds() { echo $((${EPOCHREALTIME/[.,]/} / 1000)); }
