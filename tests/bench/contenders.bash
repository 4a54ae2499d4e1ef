# shellcheck shell=bash
# The same traffic between hosts a and b on bml, and on stock Open MPI under the kernel's MPTCP.
# Source it after faults.sh and provider.sh. The hosts need three rails: the last is the launcher's.

# start_bml RAILS BYTES WINDOW
start_bml() {
  rm -f stop rank?.json
  JOB_ROOT=198.18.2.1:7400 BML_MCA_btl_tcp_if_include=$1 \
    start_job a b -- "$BML_BIN/stream" --sizes "$2" --window "$3" --period "${PERIOD:-50}"
}
stop_bml() { finish_stream; }

prepare_mptcp() {
  enable_mptcp
  build_mpi "$BENCH/mpi_windows.c"
  mount -t tmpfs shm /dev/shm
  write_agent
}

# start_mptcp RAILS BYTES WINDOW. Open MPI uses the first rail, and with two MPTCP adds the second.
start_mptcp() {
  local preload=()
  [[ $1 != *,* ]] || preload=(-x "LD_PRELOAD=$MPTCP_LIBRARY")
  rm -f stop rank?.json
  spawn job --on a mpirun.openmpi -n 2 --host a,b --bind-to none --mca plm_rsh_agent "$PWD/agent" \
    --mca oob_tcp_if_include rail2 --mca pml ob1 --mca btl self,tcp --mca btl_tcp_if_include "${1%,*}" \
    "${preload[@]}" ./mpi_windows4 "$2" "$3"
  PID["rank1"]=${PID["job"]}
}
stop_mptcp() {
  touch stop
  await job
}

# The receiver has got going, or has had long enough to.
until_flowing() {
  local tries
  for ((tries = 0; tries < 500; tries++)); do
    ! holds 1 '.messages > 0' || return 0
    sleep 0.02
  done
  [[ -e rank1.json ]] || fail "the job did not start"
}
