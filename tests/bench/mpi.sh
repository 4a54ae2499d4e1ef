#!/usr/bin/env bash
# The provider beside libfabric's own providers and Open MPI's own transports, under one MPI library.
# shellcheck source=tests/bench/common.bash
source "$(dirname "$0")/common.bash"
# shellcheck source=tests/lib.sh
source "$BENCH/../lib.sh"
# shellcheck source=tests/runtimes.sh
source "$TESTS/runtimes.sh"
export VERBOSE=1
TIME_LIMIT=1800

MPIRUN=mpirun.openmpi PROGRAM=./mpi_p2p4 SM=vader RUNTIME=openmpi
use_open_mpi_5() {
  MPIRUN=$PEERS/bin/mpirun PROGRAM=./mpi_p2p5 SM=sm
  need "$MPIRUN"
}

p2p() { "$MPIRUN" -n 2 --bind-to core "$@" "$PROGRAM"; }

# on_bml TRANSPORT BTL: a run counts only if bml reports that this transport carried it.
on_bml() (
  eval "$("$BML" env "$RUNTIME")"
  BML_MCA_btl=$2 BML_MCA_bml_show_traffic=true p2p 2>report
  expect_count 2 report "traffic: .*: $1:.* sent "
)

bml_sm() { on_bml sm sm,tcp; }
bml_tcp() { on_bml tcp tcp; }
ob1_sm() { p2p --mca pml ob1 --mca btl "self,$SM"; }
ob1_tcp() { p2p --mca pml ob1 --mca btl self,tcp --mca btl_tcp_if_include lo; }
ofi_tcp() { p2p --mca pml cm --mca mtl ofi --mca mtl_ofi_provider_include 'tcp;ofi_rxm'; }
# The same exports keep MPICH from using shared memory of its own.
ofi_shm() (
  eval "$("$BML" env "$RUNTIME")"
  FI_PROVIDER=shm p2p
)

# beside SUBJECT PEER...
beside() {
  local peer
  need_namespaces
  build_mpi "$BENCH/mpi_p2p.c"
  take_turns results "$@"
  for peer in "${@:2}"; do print_ratios results "$1" "$peer"; done
  rm report
}

case_shared_memory() { ROUNDS=${ROUNDS:-27} beside bml_sm ob1_sm; }
case_tcp() { beside bml_tcp ofi_tcp ob1_tcp; }

case_shared_memory_under_open_mpi_5() {
  use_open_mpi_5
  case_shared_memory
}

case_tcp_under_open_mpi_5() {
  use_open_mpi_5
  case_tcp
}

# beside_shm FOLDER: under that MPICH. Open MPI takes only providers that reach other hosts.
beside_shm() {
  MPIRUN=$1/bin/mpiexec PROGRAM=./mpi_p2p RUNTIME=mpich
  need_namespaces
  need "$MPIRUN"
  MPICH_CC=cc "$1/bin/mpicc" -O2 -Wl,-rpath,"$1/lib" -o "$PROGRAM" "$BENCH/mpi_p2p.c"
  # libfabric names its segments after process ids, which other namespaces have too.
  mount -t tmpfs shm /dev/shm
  ROUNDS=${ROUNDS:-27} beside bml_sm ofi_shm
}
case_shared_memory_under_mpich() { beside_shm "$MPICH"; }
case_shared_memory_under_mpich_4() { beside_shm "$MPICH4"; }

if [[ ${1:-} != --inside ]]; then
  fetch_peers || true
  fetch_runtimes
fi
run_cases "$@"
