# shellcheck shell=bash
# Judges the provider by other projects' tests, between two hosts whose rails flap. Whatever passes
# over libfabric's `tcp` must pass over bml. Source it after lib.sh. These variables steer it:
#
#   ONLY=REGEX     run only the tests whose command matches
#   PROVIDER=tcp   run them over that provider alone, on a steady rail
#   ALL=yes        run those too that are left out for their length
#   FLAP=no        leave the rails alone
#   DEADLINE=n     seconds that one test may take
#   LOGS=FOLDER    keep each test's output there

# shellcheck source=tests/faults.sh
source "$TESTS/faults.sh"
# shellcheck source=tests/flapping.sh
source "$TESTS/flapping.sh"
# shellcheck source=tests/provider.sh
source "$TESTS/provider.sh"
# shellcheck source=tests/runtimes.sh
source "$TESTS/runtimes.sh"
# shellcheck source=tests/outside.sh
source "$TESTS/outside.sh"

DEADLINE=${DEADLINE:-120}
BASELINES=(tcp 'tcp;ofi_rxm')

# over PROVIDER [RAIL]: swaps another provider in for bml, by default on rail2, which never flaps.
over() {
  [[ $1 != bml ]] || return 0
  unset "${!OMPI_MCA_@}" I_MPI_OFI_PROVIDER
  export FI_PROVIDER=$1 FI_TCP_IFACE=${2:-rail2}
  # Intel MPI must be left to find out what that provider has.
  [[ ${RUNTIME:-} != intel ]] || unset MPIR_CVAR_CH4_OFI_ENABLE_RMA MPIR_CVAR_CH4_OFI_ENABLE_ATOMICS
  [[ ${RUNTIME:-} == open_mpi_* ]] || return 0
  # Open MPI's btl/ofi refuses `tcp`: it has no atomics alone, and no delivery completions under
  # ofi_rxm. So release 4 carries windows in its messages, and release 5 on TCP of its own.
  export OMPI_MCA_pml=cm OMPI_MCA_mtl=ofi OMPI_MCA_mtl_ofi_provider_include=$1 OMPI_MCA_btl=self OMPI_MCA_osc=sm,pt2pt
  [[ $RUNTIME == open_mpi_4 ]] || export OMPI_MCA_btl=self,tcp OMPI_MCA_btl_tcp_if_include=$FI_TCP_IFACE OMPI_MCA_osc=sm,rdma
}

# try_over PROVIDER TEST: leaves the output in test.log. The suite's `attempt TEST` runs the test
# within DEADLINE, and if it fails, prints why.
try_over() {
  local status=0
  rm -f test.log
  why=$(over "$1" && attempt "$2" </dev/null) || status=$?
  [[ -z ${LOGS:-} ]] || install -D test.log "$LOGS/${2//[^[:alnum:]_=.-]/_}.${1//;/_}.log"
  return $status
}

# A test that matches RACY meets a race in the runtime, and passes only if it does so every time.
passes_over_tcp() {
  local baseline tries
  for baseline in "${BASELINES[@]}"; do
    tries=1
    [[ -z ${RACY:-} || ! $1 =~ $RACY ]] || tries=40
    while try_over "$baseline" "$1"; do ((--tries)) || return 0; done
  done
  return 1
}

# parts_of TEST: a suite whose tests have parts names them, so that one part excuses no other.
parts_of() { :; }

# judge TEST: prints its verdict, which is ok, excused, too slow or FAILED.
judge() {
  local why part reason start=$SECONDS provider=${PROVIDER:-bml}
  if try_over "$provider" "$1"; then
    echo "ok       $1 ($((SECONDS - start))s, $(tcp_bytes test.log) bytes, $(failovers test.log) failovers)"
    cat test.log >>passed.log
    return
  fi
  reason=$why
  cp test.log failed.log
  if [[ $provider == bml ]] && ! passes_over_tcp "$1"; then
    if [[ $why == *'ran out of time' && $reason == "$why" ]]; then
      echo "too slow $1: it ran out of time, over tcp too"
    else
      echo "excused  $1: $reason; over tcp: $why"
    fi
    for part in $(parts_of "$1"); do judge "$part"; done
  else
    echo "FAILED   $1: $reason"
    { grep -Ev '^bml: traffic: |; traffic (moved|returned)' failed.log || true; } | tail -n 8 | cut -c 1-300 | sed 's/^/           /'
  fi
}

verdicts() { grep -Ec "^$1" verdicts || true; }

# run_suite FILE SIMPLE_TEST: judges the test on each line. The verdicts appear as they come.
run_suite() {
  local test chosen why
  mapfile -t chosen < <(grep -E -- "${ONLY:-.}" "$1")
  ((${#chosen[@]})) || fail "no test matches ONLY=${ONLY:-}"
  # A baseline that cannot run would excuse everything.
  passes_over_tcp "$2" || fail "even $2 fails over tcp: $why"$'\n'"$(tail test.log)"
  touch passed.log
  [[ ${PROVIDER:-bml} != bml ]] || start_flapping
  # A short list can end before both rails have failed under traffic.
  for _ in {1..15}; do
    for test in "${chosen[@]}"; do judge "$test"; done
    if [[ ${PROVIDER:-bml} != bml || -n ${ONLY:-} ]] || ((${#chosen[@]} >= 10)) || has_flapped passed.log; then break; fi
  done | tee verdicts >&"$VERDICTS"
  [[ ${PROVIDER:-bml} != bml ]] || stop_flapping
  echo "$(verdicts ok) ok, $(verdicts excused) excused, $(verdicts 'too slow') too slow, $(verdicts FAILED) FAILED;" \
    "bml carried $(tcp_bytes passed.log) bytes between the hosts, through $(failovers passed.log) failovers" \
    "in $(verdicts 'ok .* [1-9][0-9]* failovers') tests" >&"$VERDICTS"
  ! grep '^FAILED' verdicts || fail "these tests failed"
  # A few tests that were picked by hand may well miss one rail's faults.
  [[ ${PROVIDER:-bml} != bml || -n ${ONLY:-} ]] || expect_flapped passed.log
}

# leave_out FILE REGEX REASON: takes those tests off the list, and says so.
leave_out() {
  local names
  [[ ${ALL:-} != yes ]] || return 0
  names=$(grep -E -- "$2" "$1" | grep -E -- "${ONLY:-.}" | paste -sd ,) || return 0
  echo "left out ${names//,/, }: $3" >&"$VERDICTS"
  sed -Ei "/$2/d" "$1"
}

# A case's own output is shown only at its end, and only its last lines.
if [[ ${1:-} != --inside ]]; then
  exec {VERDICTS}>&1
  export VERDICTS
  [[ -z ${LOGS:-} ]] || LOGS=$(realpath -m "$LOGS")
fi
