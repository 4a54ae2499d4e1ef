# shellcheck shell=bash
# The MPI libraries from conda-forge and PyPI. Source it after provider.sh.

RUNTIMES=${XDG_CACHE_HOME:-$HOME/.cache}/bml
export PEERS=${PEERS:-$RUNTIMES/peers} MPICH=${MPICH:-$RUNTIMES/mpich} MPICH4=${MPICH4:-$RUNTIMES/mpich4}

# fetch FOLDER PACKAGE...
fetch() {
  [[ ! -x $1/bin/mpicc ]] || return 0
  echo "Installing ${*:2} from conda-forge in $1." >&2
  timeout 600 micromamba create -qy -c conda-forge -p "$@" >&2 || echo "micromamba could not install ${*:2}." >&2
}

# Call it before entering a namespace, which has no network. It waits for a fetch that is under way.
fetch_runtimes() {
  command -v micromamba >/dev/null || return 0
  mkdir -p "$RUNTIMES"
  {
    flock 9
    fetch "$PEERS" openmpi=5 ucx libfabric
    fetch "$MPICH" mpich libfabric
    fetch "$MPICH4" mpich=4 libfabric
  } 9>"$RUNTIMES/fetch.lock"
}

# use_runtime RUNTIME FOLDER
use_runtime() {
  [[ -x $2/bin/mpicc ]] || skip "$2 holds no MPI; install micromamba, or set PEERS, MPICH and MPICH4"
  use_provider "$1"
  # shellcheck disable=SC2034 # for build
  MPICC=(env OMPI_CC=cc MPICH_CC=cc "$2/bin/mpicc" "-Wl,-rpath,$2/lib")
}

# open_mpi_5 [RANKS_EACH]: on one host, or with that many ranks on each of two.
# shellcheck disable=SC2120
open_mpi_5() {
  use_runtime openmpi "$PEERS"
  LAUNCH=("$PEERS/bin/mpirun" --oversubscribe --bind-to none)
  # When its daemon forks from other threads, it can miss the end of a program that exits at once,
  # and waits for ever. On a busy machine `mpirun true` does that once in 400 times, without bml too.
  export PRTE_MCA_odls_base_max_threads=0
  (($#)) || return 0
  two_mpi_hosts
  LAUNCH+=(--host "a:$1,b:$1" --prtemca plm_ssh_agent "$PWD/agent" --prtemca prte_if_include rail2)
}

# mpich FOLDER [RANKS_EACH]: the same.
mpich() {
  use_runtime mpich "$1"
  LAUNCH=("$TESTS/endless-input" "$1/bin/mpiexec")
  (($# > 1)) || return 0
  two_mpi_hosts
  LAUNCH+=(-hosts "a:$2,b:$2" -launcher ssh -launcher-exec "$PWD/agent" -iface rail2)
}

# Intel's runtime package has no compiler wrapper, but MPICH 4's ABI.
export INTEL_MPI=${INTEL_MPI:-$RUNTIMES/intel}

fetch_intel() {
  [[ -e $INTEL_MPI/lib/libmpi.so ]] ||
    PYTHONUSERBASE=$INTEL_MPI "${PYTHON:-/usr/bin/python3}" -m pip install -q --no-deps --no-warn-script-location \
      --ignore-installed --user --break-system-packages impi-rt >&2 || true
}

# intel [RANKS_EACH]: on one host, or with that many ranks on each of two.
# shellcheck disable=SC2120
intel() {
  [[ -e $INTEL_MPI/lib/libmpi.so ]] || skip "$INTEL_MPI holds no Intel MPI; install pip, or set INTEL_MPI"
  use_runtime intelmpi "$MPICH4"
  # shellcheck disable=SC2034 # for build
  MPICC=(cc -I "$MPICH4/include" -L "$INTEL_MPI/lib" '-Wl,--no-as-needed' -lmpi)
  export LD_LIBRARY_PATH=$INTEL_MPI/lib PATH=$INTEL_MPI/bin:$PATH
  LAUNCH=("$TESTS/endless-input" "$INTEL_MPI/bin/mpiexec.hydra")
  (($#)) || return 0
  two_mpi_hosts
  LAUNCH+=(-hosts 'a,b' -ppn "$1" -bootstrap rsh -bootstrap-exec "$PWD/agent" -iface rail2)
}
