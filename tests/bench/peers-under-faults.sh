#!/usr/bin/env bash
# The same faults, on one of two TCP rails, against bml and against Open MPI, with and without MPTCP.
# The fault is never mended. A job that has neither ended nor failed PATIENCE seconds after being told
# to stop hangs.
# shellcheck source=tests/bench/common.bash
source "$(dirname "$0")/common.bash"
# shellcheck source=tests/lib.sh
source "$BENCH/../lib.sh"
# shellcheck source=tests/faults.sh
source "$TESTS/faults.sh"
# shellcheck source=tests/provider.sh
source "$TESTS/provider.sh"
export VERBOSE=1
PATIENCE=${PATIENCE:-20}

# The launcher's own traffic has a third link, which no fault touches.
start_mpi() {
  export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
  mount -t tmpfs shm /dev/shm
  write_agent
  spawn job --on a "$1" -n 2 --host a,b --bind-to none --mca plm_rsh_agent "$PWD/agent" \
    --mca oob_tcp_if_include rail2 "${@:2}"
  while_running job test -e running
}

readonly OB1=(--mca pml ob1 --mca btl 'self,tcp' --mca btl_tcp_if_include 'rail0,rail1')
start_ompi4() { start_mpi mpirun.openmpi "${OB1[@]}" ./mpi_stream4; }
start_ompi5() { start_mpi "$PEERS/bin/mpirun" --prtemca prte_if_include rail2 "${OB1[@]}" ./mpi_stream5; }
start_mptcp() {
  enable_mptcp
  start_mpi mpirun.openmpi --mca pml ob1 --mca btl self,tcp --mca btl_tcp_if_include rail0 \
    -x "LD_PRELOAD=$MPTCP_LIBRARY" ./mpi_stream4
}
start_bml() {
  BML_MCA_btl_tcp_if_include=rail0,rail1 start_stream --sizes 8,1M
  until_grown 1 .messages 100
  PID[job]=${PID[rank0]}
}
is_paused() { [[ -e paused ]] || holds 0 .paused; }

# outcome CONTENDER FAULT idle|busy
outcome() {
  two_hosts 3
  "start_$1"
  if [[ $3 == idle ]]; then
    touch pause
    eventually is_paused
  fi
  break_rail "$2" 0
  rm -f pause
  sleep 1
  touch stop
  local verdict=hangs
  if timeout "$PATIENCE" tail --pid "${PID[job]}" -s 0.1 -f /dev/null; then
    if wait "${PID[job]}"; then verdict=finishes; else verdict=aborts; fi
  fi
  printf '%-6s %-6s %-5s %s\n' "$@" $verdict
}

# Each run has namespaces of its own, which end whatever hangs. The runs go on side by side.
against() {
  need_namespaces
  build_mpi "$BENCH/mpi_stream.c"
  [[ $1 != ompi5 || -x mpi_stream5 ]] || skip "Open MPI 5 is not installed"
  local fault state
  for fault in down drop reset; do
    for state in idle busy; do
      mkdir "$fault.$state"
      cp mpi_stream? "$fault.$state"
      CASE_DIR=$PWD/$fault.$state RUN="$1 $fault $state" \
        unshare --mount --uts --net --pid --mount-proc --kill-child bash "$SCENARIO" --inside one_run &
      sleep 2
    done
  done
  wait
}

# Declared so that it is not a case of its own.
function case_one_run {
  # shellcheck disable=SC2086
  outcome $RUN
}

case_bml() { against bml; }
case_open_mpi_4() { against ompi4; }
case_open_mpi_4_under_mptcp() { against mptcp; }
case_open_mpi_5() { against ompi5; }

[[ ${1:-} == --inside ]] || fetch_peers || true
run_cases "$@"
