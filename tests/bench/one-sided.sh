#!/usr/bin/env bash
# Windows on the provider, beside libfabric's `tcp` and Open MPI's own TCP path, under one MPI library
# and over one rail between two hosts. Name a case to measure one runtime.
# CONGESTION=reno gives both hosts that congestion control, for every contender.
# shellcheck source=tests/bench/common.bash
source "$(dirname "$0")/common.bash"
# shellcheck source=tests/lib.sh
source "$BENCH/../lib.sh"
# shellcheck source=tests/mpi-suites.sh
source "$TESTS/mpi-suites.sh"
export VERBOSE=1
TIME_LIMIT=1800

prepare() {
  local host
  alternating "$1"
  for host in ${CONGESTION:+a b}; do on "$host" sysctl -qw "net.ipv4.tcp_congestion_control=$CONGESTION"; done
  "${MPICC[@]}" -O2 -o mpi_one_sided "$BENCH/mpi_one_sided.c"
  # The hosts share the machine's cores, and each launcher would bind its rank to the first.
  cat >pin <<EOF
#!/bin/sh
[ "\$(hostname)" = a ]
BML_RANK=\$? exec "$BENCH/pinned" 1 "\$@"
EOF
  chmod +x pin
}

# measure [VARIABLE=VALUE...]
measure() {
  timeout 120 "${LAUNCH[@]}" -n 2 env "$@" ./pin ./mpi_one_sided "$MODE" 2>report ||
    fail "${FUNCNAME[1]} failed: $(tail report)"
}

# A run counts only if bml reports that it carried a burst of the largest size.
bml() {
  measure BML_MCA_btl_tcp_if_include=rail0 "$@"
  expect_traffic report 'map(select(.rank == 0 and .rail == "tcp:rail0").sent) | add >= 32 * 1048576'
}
bml_no_rma() { bml MPIR_CVAR_CH4_OFI_ENABLE_RMA=0 MPIR_CVAR_CH4_OFI_ENABLE_ATOMICS=0; }

on_provider() (
  over "$1" rail0
  measure FI_PROVIDER="$1" FI_TCP_IFACE=rail0
)
ofi_tcp() { on_provider tcp; }
ofi_rxm() { on_provider 'tcp;ofi_rxm'; }

# Open MPI 4 has windows over TCP only in osc/pt2pt, and 5 only in osc/rdma.
ob1_tcp() (
  local osc=rdma
  [[ $RUNTIME != open_mpi_4 ]] || osc=pt2pt
  unset "${!OMPI_MCA_@}"
  export OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,tcp OMPI_MCA_btl_tcp_if_include=rail0 OMPI_MCA_osc=$osc
  measure
)

# windows RUNTIME PEER...
windows() {
  local peer
  prepare "$1"
  MODE=windows take_turns results bml "${@:2}"
  for peer in "${@:2}"; do print_ratios results bml "$peer"; done
  jq -rs "$STATISTICS"'map(select(.who == "bml")) | group_by(.round) | map(map({(.metric): .value}) | add)
    | ("fetch_add_us", "hinted_fetch_add_us") as $metric | map(.[$metric] / .round_trip_us)
    | "On bml, \($metric) is \(median | short) round trips (\(min | short)-\(max | short))."' results
}

cost_of_rma() {
  prepare "$1"
  MODE=messages take_turns results bml bml_no_rma
  print_ratios results bml
}

# libfabric 1.17 has `tcp` only under ofi_rxm. Open MPI 5 cannot put windows on it at all.
case_open_mpi_4() { windows open_mpi_4 ofi_rxm ob1_tcp; }
case_open_mpi_5() { windows open_mpi_5 ob1_tcp; }
case_mpich_4() { windows mpich_4 ofi_tcp ofi_rxm; }
case_mpich_5() { windows mpich_5 ofi_tcp ofi_rxm; }
case_cost_of_rma_to_mpich_4() { cost_of_rma mpich_4; }
case_cost_of_rma_to_mpich_5() { cost_of_rma mpich_5; }

[[ ${1:-} == --inside ]] || fetch_runtimes
run_cases "$@"
