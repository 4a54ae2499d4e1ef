#!/usr/bin/env bash
# Intel MPI, from its runtime package on PyPI. That has no compiler wrapper, but MPICH 4's ABI.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../../lib.sh"
# shellcheck source=tests/provider.sh
source "$TESTS/provider.sh"
# shellcheck source=tests/runtimes.sh
source "$TESTS/runtimes.sh"
TIME_LIMIT=300
export INTEL_MPI=${INTEL_MPI:-$RUNTIMES/intel}

fetch_intel() {
  [[ -e $INTEL_MPI/lib/libmpi.so ]] ||
    PYTHONUSERBASE=$INTEL_MPI "${PYTHON:-/usr/bin/python3}" -m pip install -q --no-deps --no-warn-script-location \
      --ignore-installed --user --break-system-packages impi-rt >&2 || true
}

# intel [RANKS_EACH]: on one host, or with that many ranks on each of two.
intel() {
  [[ -e $INTEL_MPI/lib/libmpi.so ]] || skip "$INTEL_MPI holds no Intel MPI; install pip, or set INTEL_MPI"
  use_runtime mpich "$MPICH4"
  MPICC=(cc -I "$MPICH4/include" -L "$INTEL_MPI/lib" '-Wl,--no-as-needed' -lmpi)
  export LD_LIBRARY_PATH=$INTEL_MPI/lib PATH=$INTEL_MPI/bin:$PATH
  LAUNCH=("$INTEL_MPI/bin/mpiexec.hydra")
  (($#)) || return 0
  two_mpi_hosts
  LAUNCH+=(-hosts 'a,b' -ppn "$1" -bootstrap rsh -bootstrap-exec "$PWD/agent" -iface rail2)
}

case_habits() {
  intel
  check_habits sm
}

case_across_hosts() {
  intel 2
  check_semantics sm tcp
}

case_survives_a_cut() {
  intel 1
  survive_a_cut 2 tcp
}

if [[ ${1:-} != --inside ]]; then
  fetch_runtimes
  fetch_intel
fi
run_cases "$@"
