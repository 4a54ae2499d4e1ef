#!/usr/bin/env bash
# bml-coll's all-reduce, with default parameters and failover on, beside Open MPI 4, Open MPI 5 and UCX.
# shellcheck source=tests/bench/common.bash
source "$(dirname "$0")/common.bash"
# shellcheck source=tests/lib.sh
source "$BENCH/../lib.sh"
# shellcheck source=tests/provider.sh
source "$TESTS/provider.sh"
export VERBOSE=1
TIME_LIMIT=1800

read -ra LENGTHS <<<"${BYTES:-8 512 4096 16384 65536 262144 1048576 4194304 16777216}"
# Each rank's host, what it is started with, and what the MPI launchers need for that.
HOSTS=() WRAPPER=(./bind) LAUNCHER=() MPI_OPTIONS=()

bml() {
  start_job "${HOSTS[@]}" -- "${WRAPPER[@]}" "$BML_BIN/collectives" bench "${LENGTHS[@]}"
  wait_job 0
  cat rank0.out
  cat rank?.err >&2
  rm rank?.{out,err}
}

# mpi VERSION LAUNCHER OPTION...
mpi() {
  "${LAUNCHER[@]}" "$2" -n ${#HOSTS[@]} --bind-to none --oversubscribe "${MPI_OPTIONS[@]}" "${@:3}" \
    "${WRAPPER[@]}" "./mpi_all_reduce$1" "${LENGTHS[@]}"
}
ompi4() { mpi 4 mpirun.openmpi --mca pml ob1 --mca btl self,vader,tcp "${OMPI4_OPTIONS[@]}"; }
ompi5() { mpi 5 "$PEERS/bin/mpirun" --mca pml ob1 --mca btl self,sm,tcp "${OMPI5_OPTIONS[@]}"; }
ucx() {
  mpi 5 "$PEERS/bin/mpirun" --mca pml ucx --mca pml_ucx_tls any --mca pml_ucx_devices any \
    -x UCX_TLS=self,sm,tcp "${OMPI5_OPTIONS[@]}"
}
OMPI4_OPTIONS=() OMPI5_OPTIONS=()

compete() {
  local peers=(ompi4)
  need_namespaces
  build_mpi "$BENCH/mpi_all_reduce.c"
  [[ ! -x mpi_all_reduce5 ]] || peers+=(ompi5 ucx)
  # With more ranks than cores, Open MPI is told to yield.
  ((${#HOSTS[@]} <= $(nproc))) || MPI_OPTIONS+=(--mca mpi_yield_when_idle 1)
  # The cores are dealt out in rank order, so two hosts never share one.
  cat >bind <<'END'
#!/usr/bin/env bash
mapfile -t cores < <(lscpu --parse=CPU,CORE | awk -F , '!/^#/ && !seen[$2]++ { print $1 }')
rank=${BML_RANK:-$OMPI_COMM_WORLD_RANK} size=${BML_SIZE:-$OMPI_COMM_WORLD_SIZE}
exec taskset -c "${cores[size < ${#cores[@]} ? rank : rank * ${#cores[@]} / size]}" "$@"
END
  chmod +x bind
  take_turns results bml "${peers[@]}"
  print_ratios results bml
}

on_one_host() {
  HOSTS=("$@")
  compete
}

# Messages take rail0, and the MPI launchers have rail1.
on_two_hosts() {
  HOSTS=("$@")
  two_hosts 2
  # Open MPI names its segments after the host, and other cases have hosts of the same names.
  mount -t tmpfs shm /dev/shm
  write_agent
  export BML_MCA_btl_tcp_if_include=rail0
  LAUNCHER=("$TESTS/on-host" a)
  MPI_OPTIONS=(--host "a:$(($# / 2)),b:$(($# / 2))" --mca plm_rsh_agent "$PWD/agent"
    --mca btl_tcp_if_include rail0 -x UCX_NET_DEVICES=rail0)
  OMPI4_OPTIONS=(--mca oob_tcp_if_include rail1) OMPI5_OPTIONS=(--prtemca prte_if_include rail1)
  compete
}

case_two_ranks_on_one_host() { on_one_host - -; }
case_four_ranks_on_one_host() { on_one_host - - - -; }
case_two_ranks_on_two_hosts() { on_two_hosts a b; }
case_four_ranks_on_two_hosts() { on_two_hosts a a b b; }

[[ ${1:-} == --inside ]] || fetch_peers || true
run_cases "$@"
