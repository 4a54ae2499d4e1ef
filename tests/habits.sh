# shellcheck shell=bash
# Builds tests/c/habits.c. It brings steps.sh with it.

# shellcheck source=tests/steps.sh
source "$(dirname "${BASH_SOURCE[0]}")/steps.sh"

# The codes of bml.h that the cases look for.
# shellcheck disable=SC2034
readonly PEER_FAILED=-5 PEER_CLOSED=-6 UNCONFIRMED=-7 TIMED_OUT=-10 CLOSED=-13

# build_habits [CC_OPTION...]: makes ./habits.
# shellcheck disable=SC2120
build_habits() {
  need cc jq "$BML"
  ln -sf "$BML_BIN/libbml_ffi.so" libbml.so.0
  cc -O1 -Wall -Wextra -Werror "$@" -I"$REPO/bml-ffi/include" "$TESTS/c/habits.c" -o habits \
    libbml.so.0 -Wl,-rpath,"$PWD" -pthread -lm
}

# kill_ranks RANK...
kill_ranks() {
  local rank
  for rank; do kill -KILL "${PID[rank$rank]}"; done
  for rank; do await "rank$rank" failure; done
}
