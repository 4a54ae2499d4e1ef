#!/usr/bin/env bash
# Debian's NWChem, whose Global Arrays are MPI windows, on one rank on each of two hosts. It must
# find the same energies for water while the rails flap as when they are steady.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../../lib.sh"
# shellcheck source=tests/mpi-suites.sh
source "$TESTS/mpi-suites.sh"
TIME_LIMIT=900
DEADLINE=300

write_input() {
  cat >water.nw <<'INPUT'
start water
geometry
  O 0  0.000  0.117
  H 0  0.757 -0.469
  H 0 -0.757 -0.469
end
basis
  * library 6-31g
end
scf
  thresh 1e-8
end
mp2
  tight
end
task mp2 energy
INPUT
}

# compute NAME: leaves the output in NAME.log, and the SCF and MP2 energies in NAME.json.
compute() {
  local why
  rm -f water.{db,movecs}
  why=$(launch 2 NWCHEM_BASIS_LIBRARY=/usr/share/nwchem/libraries/ OMP_NUM_THREADS=1 "nwchem.$ABI" water.nw) ||
    fail "NWChem $why"$'\n'"$(tail -n 30 test.log)"
  mv test.log "$1.log"
  awk '/Total (SCF|MP2) energy/ { print $NF }' "$1.log" | jq -s . >"$1.json"
}

check_nwchem() {
  local remote
  alternating "$1"
  need "nwchem.$ABI"
  if [[ $ABI == mpich ]]; then
    # Debian gives MPICH's libraries other names.
    mkdir lib
    ln -s "$LIBMPI" lib/libmpich.so.12
    ln -s "${LIBMPI%/*}/libmpifort.so.12" lib/libmpichfort.so.12
    ln -s "${LIBMPI%/*}"/* lib
    LIBMPI=$PWD/lib/libmpich.so.12
  fi
  write_input
  compute steady
  start_flapping
  # On a quick machine, a run can end before both rails have failed.
  for _ in {1..20}; do
    compute flapping
    # Sums that arrive in another order round differently.
    # shellcheck disable=SC2016
    expect_json flapping.json --slurpfile steady steady.json \
      'length == 2 and (.[0] + 75.984 | fabs) < 1e-3 and ([., $steady[0]] | transpose | all(.[0] - .[1] | fabs < 1e-9))'
    ! has_flapped flapping.log || break
  done
  stop_flapping

  expect_flapped flapping.log
  # What rank 0 got from, put to and added to the other host's arrays, by NWChem's own count.
  remote=$(awk '/^bytes remote:/ { printf "%.0f", $3 + $4 + $5 }' flapping.log)
  ((remote > 50000)) || fail "NWChem moved only ${remote:-0} bytes through windows"
  expect_traffic flapping.log "map(select(.rank == 0 and .transport == \"tcp\") | .sent + .received) | add >= $remote"
  echo "$1: energies $(jq -c . flapping.json) through $(failovers flapping.log) failovers, and $(jq -c . steady.json)" \
    "without; rank 0 moved $remote bytes through windows, and bml carried $(tcp_bytes flapping.log)" >&"$VERDICTS"
}

case_open_mpi_4() { check_nwchem open_mpi_4; }
case_open_mpi_5() { check_nwchem open_mpi_5; }
case_mpich_4() { check_nwchem mpich_4; }
case_mpich_5() { check_nwchem mpich_5; }

[[ ${1:-} == --inside ]] || fetch_runtimes
run_cases "$@"
