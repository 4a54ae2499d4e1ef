# shellcheck shell=bash
# MPICH's and mpi4py's tests of windows, on any runtime. Source it after lib.sh.

# shellcheck source=tests/suites.sh
source "$TESTS/suites.sh"

REFUSED='Open MPI 4 refuses dynamic windows between hosts in threaded programs'

# alternating RUNTIME: open_mpi_4, open_mpi_5, mpich_4, mpich_5 or intel, with even ranks on host a and
# odd ones on b, since most tests pair a rank with the next.
alternating() {
  need nft
  RUNTIME=$1 ABI=mpich
  case $1 in
    open_mpi_4) use_provider openmpi && across_hosts 1 && LIBMPI=libmpi.so.40 ;;
    open_mpi_5) open_mpi_5 1 && LIBMPI=$PEERS/lib/libmpi.so.40 ;;
    mpich_4) mpich "$MPICH4" 1 && LIBMPI=$MPICH4/lib/libmpi.so.12 ;;
    mpich_5) mpich "$MPICH" 1 && LIBMPI=$MPICH/lib/libmpi.so.12 ;;
    intel) intel 1 && LIBMPI=$INTEL_MPI/lib/libmpi.so.12 ;;
  esac
  [[ $1 != open_mpi_* ]] || ABI=openmpi LAUNCH+=(--map-by node)
  # libfabric 1.17 has `tcp` only under ofi_rxm, and only MPICH can use the atomics of that.
  case $1 in
    open_mpi_4 | intel) BASELINES=('tcp;ofi_rxm') ;;
    open_mpi_5) BASELINES=(tcp) ;;
  esac
  # Its osc/rdma can miss a region of a dynamic window while the owner attaches another.
  [[ $1 != open_mpi_5 ]] || RACY=^linked_list
  count_connections
}

# A runtime that went round bml would find rail2 the only steady way. So a job may open only as many
# connections there as its launcher does for a program without MPI.
count_connections() {
  on b nft -f - <<<'table inet launcher {
    chain out { type filter hook output priority 0; oifname rail2 tcp flags & syn == syn counter
    }
  }'
  run idle "${LAUNCH[@]}" -n 2 true
  LAUNCHER_CONNECTIONS=$(connections)
}

connections() { on b nft list table inet launcher | sed -n 's/.*counter packets \([0-9]*\).*/\1/p'; }

# Over tcp, Open MPI 4 refuses every window of a threaded program, which would excuse all tests.
is_threaded() { [[ -n ${THREADED:-} && $FI_PROVIDER == bml ]]; }

# launch RANKS PROGRAM...: an attempt, as suites.sh means it.
launch() {
  local status=0 before settings=(OMPI_MCA_mpi_yield_when_idle=1 MPIR_CVAR_ENABLE_HEAVY_YIELD=1)
  [[ -e nap.so ]] || cc -shared -fPIC -o nap.so "$TESTS/mpi/nap.c"
  # shellcheck disable=SC2016
  local napping=(sh -c 'LD_PRELOAD="$LD_PRELOAD $0" exec "$@"' "$PWD/nap.so")
  before=$(connections)
  [[ $LIBMPI != /* ]] || settings+=("LD_LIBRARY_PATH=${LIBMPI%/*}")
  ! is_threaded || settings+=(MPITEST_THREADLEVEL_DEFAULT=multiple)
  [[ $FI_PROVIDER == bml ]] || settings+=("FI_PROVIDER=$FI_PROVIDER" "FI_TCP_IFACE=$FI_TCP_IFACE")
  # Killing a launcher can leave its ranks spinning, and nothing outlives a namespace's first process.
  timeout --foreground -s KILL "$DEADLINE" unshare --pid --mount-proc --kill-child \
    "${LAUNCH[@]}" -n "$1" "${napping[@]}" env "${settings[@]}" "${@:2}" >test.log 2>&1 || status=$?
  case $status in
    0) ;;
    124 | 137) echo "ran out of time" && return 1 ;;
    *) echo "ended with status $status" && return 1 ;;
  esac
  # Some tests keep each rank to itself.
  [[ $FI_PROVIDER == bml && $1 != 1 && ! ${*: -1} =~ Self|Null ]] || return 0
  (($(connections) - before <= LAUNCHER_CONNECTIONS)) || { echo "went round bml, over rail2" && return 1; }
  (($(tcp_bytes test.log) > 0)) || { echo "bml reported no bytes between the hosts" && return 1; }
}

# attempt 'NAME RANKS ARGUMENT...' for MPICH's tests, and 'MODULE.CLASS[.METHOD]' for mpi4py's.
attempt() {
  local words compiler=(mpicc.openmpi) threads=--no-threads
  ! is_threaded || threads=--thread-level=multiple
  read -ra words <<<"$1"
  if ((${#words[@]} == 1)); then
    launch 2 PYTHONPATH="$MPI4PY/site" MPI4PY_LIBMPI="$LIBMPI" \
      "$PYTHON" -B "$MPI4PY/test/main.py" --no-builddir --no-numpy --no-cupy --no-numba $threads -f "$1" || return
    [[ $(grep -Eo 'Ran [1-9][0-9]* test' test.log | wc -l) == 2 ]] || { echo "ran no test" && return 1; }
    return
  fi
  [[ $ABI == openmpi ]] || compiler=(cc -I "$MPICH4/include" -L "$MPICH4/lib" '-Wl,--no-as-needed' -lmpi)
  build_mpich_test "$ABI" "${words[0]}" "${compiler[@]}" >test.log 2>&1 || { echo "does not compile" && return 1; }
  launch "${words[1]}" "$MPICH_TESTS/$ABI/${words[0]}" "${words[@]:2}" || return
  grep -q '^ No Errors' test.log || { echo "found errors" && return 1; }
}

need_mpich_tests() { [[ -d $MPICH_TESTS ]] || skip "MPICH's tests could not be fetched; they need Debian's apt"; }
need_mpi4py() { [[ -d $MPI4PY ]] || skip "mpi4py could not be fetched; it needs pip"; }

# The tests of test/mpi/rma. Those on pools of datatypes each get one small count and one large.
list_mpich_tests() {
  sed -En '/^[a-z]/ { s/ timeLimit=[0-9]+//; s/ arg=/ /gp; t; p }' "$MPICH_TESTS/test/mpi/rma/testlist.in"
  awk -F : '/^rma\// && !seen[$1]++ {
      test = substr($1, 5) " " $5
      print test, "-type=MPI_INT -count=17 -seed=" NR, "-testsize=4"
      # Those that accumulate do nothing with a structure.
      print test, "-type=" (test ~ /^(put|get|epoch)/ ? "MPI_INT:4+MPI_DOUBLE:8" : "MPI_INT"),
        "-count=" ($5 == 2 ? 1018 : 128), "-seed=" NR, "-testsize=2"
    }' "$MPICH_TESTS/test/mpi/maint/dtp-test-config.txt"
}

list_mpi4py_tests() {
  (cd "$MPI4PY/test" && grep -Eo '^class Test\w+' test_{win,rma,rma_nb}.py | sed 's/\.py:class /./')
}

# The methods of one of mpi4py's classes, with those that it inherits.
parts_of() {
  [[ $1 =~ ^(test_[a-z_]+)\.([A-Za-z]+)$ ]] || return 0
  "$PYTHON" - "$MPI4PY/test/${BASH_REMATCH[1]}.py" "${BASH_REMATCH[2]}" <<'EOF' | sed "s/^/$1./"
import ast, sys
classes = {c.name: c for c in ast.parse(open(sys.argv[1]).read()).body if isinstance(c, ast.ClassDef)}
def methods(c):
    own = {m.name for m in c.body if isinstance(m, ast.FunctionDef) and m.name.startswith("test")}
    return own.union(*(methods(classes[b.id]) for b in c.bases if getattr(b, "id", "") in classes))
print(*sorted(methods(classes[sys.argv[2]])), sep="\n")
EOF
}

# check_mpich_tests RUNTIME
check_mpich_tests() {
  alternating "$1"
  need_mpich_tests
  list_mpich_tests >list
  [[ -z ${THREADED:-} ]] || ALL='' leave_out list '^(aint|get_struct|linked_list|win_dynamic|win_flavors|window_attach)' "$REFUSED"
  [[ -z ${THREADED:-} ]] || leave_out list '^transpose5' 'it accumulates a million pieces, each by itself'
  leave_out list '^many|_bench|^contention_|^lockcontention[23]|-iter=10000' 'they are benchmarks and stress loops'
  leave_out list '^(wincall|window_(creation|.*allocation)) ' 'they make hundreds of windows'
  leave_out list '^(fetch_and_op|get_accumulate)_(char|short|int|long_double)|^atomic_get_[^2]' 'they repeat a long test on another type'
  leave_out list '^(put|acc|gacc|fop)_flush_get|_(acc|gacc|fop|cas)_flush_load' 'they repeat a long test with another operation'
  leave_out list '^(large|derived)_acc_flush_local' 'they accumulate gigabytes'
  run_suite list 'test1 2'
}

# check_mpi4py RUNTIME
check_mpi4py() {
  alternating "$1"
  need_mpi4py
  # One class can make a hundred thousand round trips.
  DEADLINE=$((DEADLINE * 3))
  list_mpi4py_tests >list
  [[ -z ${THREADED:-} ]] || ALL='' leave_out list 'DynamicWorld' "$REFUSED"
  run_suite list test_rma.TestRMAWorld.testFence
}
