#!/usr/bin/env bash
# From the launch to the last rank's first message, beside MPI_Init under the same mpirun; and a
# large job's first all-to-all.
# shellcheck source=tests/bench/common.bash
source "$(dirname "$0")/common.bash"
# shellcheck source=tests/lib.sh
source "$BENCH/../lib.sh"
export VERBOSE=1
TIME_LIMIT=1800

# time_start COMMAND...: with MPIRUN set.
time_start() {
  local launched=$EPOCHREALTIME
  "$MPIRUN" -n "$RANKS" --oversubscribe --bind-to none "$@" >arrivals
  jq -cs --argjson ranks "$RANKS" --argjson launched "${launched/,/.}" '
    if length != $ranks then error("a rank did not report") else
    {metric: "start_ms", bytes: 8, value: ((map(.at_ms) | max) - $launched * 1000)} end' arrivals
}

bml() { time_start "$BML_BIN/scenario" first-message; }
ompi() { time_start "./$PROGRAM"; }
# Without the search for fabrics that this machine may not have.
ompi_ob1() { time_start --mca pml ob1 --mca btl self,vader,tcp "./$PROGRAM"; }

under() {
  MPIRUN=$1 PROGRAM=$2 RANKS=${RANKS:-64}
  need_namespaces
  need "$MPIRUN" "$BML_BIN/scenario"
  build_mpi "$BENCH/mpi_start.c"
  take_turns results bml ompi ompi_ob1
  print_ratios results bml
}

case_under_open_mpi_4() { under mpirun.openmpi mpi_start4; }
case_under_open_mpi_5() { under "$PEERS/bin/mpirun" mpi_start5; }

# time_all_to_all COMMAND...: from the first rank's start of it, and from the launch, to the last rank's end.
time_all_to_all() {
  local launched=$EPOCHREALTIME
  "$@" >spans
  jq -cs --argjson ranks "$RANKS" --argjson launched "${launched/,/.}" '
    if length != $ranks then error("a rank did not report") else . end
    | {all_to_all_ms: (map(.start_ms) | min), from_launch_ms: ($launched * 1000)} as $starts
    | (map(.end_ms) | max) as $last
    | $starts | to_entries[] | {metric: .key, bytes: 8, value: ($last - .value)}' spans
}

bml_all() {
  time_all_to_all "$BML" run -n "$RANKS" -- "$BML_BIN/measure" all-to-all 2>bml.err
  jq -Rnc '{metric: "warnings", bytes: 8, value: [inputs | select(test("warning"))] | length}' bml.err
}

# ompi_all MPIRUN SHARED_MEMORY PROGRAM
ompi_all() {
  time_all_to_all "$1" -n "$RANKS" --oversubscribe --bind-to none --mca mpi_yield_when_idle 1 \
    --mca pml ob1 --mca btl "self,$2" "$3"
}
ompi4_all() { ompi_all mpirun.openmpi vader ./mpi_all_to_all4; }
ompi5_all() { ompi_all "$PEERS/bin/mpirun" sm ./mpi_all_to_all5; }

case_first_all_to_all() {
  local peers=(ompi4_all)
  RANKS=${RANKS:-200}
  need_namespaces
  need "$BML_BIN/measure"
  build_mpi "$BENCH/mpi_all_to_all.c"
  [[ ! -x mpi_all_to_all5 ]] || peers+=(ompi5_all)
  mount -t tmpfs shm /dev/shm
  ulimit -Sn hard
  taskset -pc 0,1 $BASHPID >/dev/null
  ROUNDS=${ROUNDS:-3} take_turns results bml_all "${peers[@]}"
  print_ratios results bml_all
  grep warnings results >counts
  print_values counts
  head -n 3 bml.err
  rm bml.err
}

[[ ${1:-} == --inside ]] || fetch_peers || true
run_cases "$@"
