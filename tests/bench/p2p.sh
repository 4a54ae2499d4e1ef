#!/usr/bin/env bash
# `bml bench`, with default parameters and failover on, beside Open MPI 4, Open MPI 5 and UCX.
# shellcheck source=tests/bench/common.bash
source "$(dirname "$0")/common.bash"
# shellcheck source=tests/lib.sh
source "$BENCH/../lib.sh"
# shellcheck source=tests/provider.sh
source "$TESTS/provider.sh"
export VERBOSE=1
TIME_LIMIT=1800

# What the contenders below run.
BML_OPTIONS=() PROGRAM=mpi_p2p ARGUMENTS=() RANKS=(-n 2 --bind-to core)
# What starts the MPI launchers, and what they start each rank with.
LAUNCHER=() WRAPPER=()

bml_sm() { "$BML" bench -n "${RANKS[1]}" --json "${BML_OPTIONS[@]}" "$@"; }
bml_tcp() { bml_sm --mca btl tcp,self; }

ompi4() { "${LAUNCHER[@]}" mpirun.openmpi "${RANKS[@]}" "$@" "${WRAPPER[@]}" "./${PROGRAM}4" "${ARGUMENTS[@]}"; }
ompi5() { "${LAUNCHER[@]}" "$PEERS/bin/mpirun" "${RANKS[@]}" "$@" "${WRAPPER[@]}" "./${PROGRAM}5" "${ARGUMENTS[@]}"; }
ucx() { ompi5 --mca pml ucx --mca pml_ucx_tls any --mca pml_ucx_devices any "$@"; }
ompi4_sm() { ompi4 --mca pml ob1 --mca btl self,vader; }
ompi5_sm() { ompi5 --mca pml ob1 --mca btl self,sm; }
ucx_sm() { ucx -x UCX_TLS=sm,self; }
ompi4_tcp() { ompi4 --mca pml ob1 --mca btl self,tcp --mca btl_tcp_if_include lo; }
ompi5_tcp() { ompi5 --mca pml ob1 --mca btl self,tcp --mca btl_tcp_if_include lo; }
ucx_tcp() { ucx -x UCX_TLS=tcp,self -x UCX_NET_DEVICES=lo; }

# Between hosts a and b, messages take rail0, and the MPI launchers have rail1.
bml_veth() {
  start_job a b -- "${WRAPPER[@]}" "$BML" bench --json --mca btl tcp,self --mca btl_tcp_if_include rail0
  wait_job 0
  cat rank0.out
  cat rank?.err >&2
  rm rank?.{out,err}
}
readonly OB1_ON_RAIL0=(--mca pml ob1 --mca btl 'self,tcp' --mca btl_tcp_if_include rail0)
ompi4_veth() { ompi4 --mca oob_tcp_if_include rail1 "${OB1_ON_RAIL0[@]}"; }
ompi5_veth() { ompi5 --prtemca prte_if_include rail1 "${OB1_ON_RAIL0[@]}"; }
ucx_veth() { ucx --prtemca prte_if_include rail1 -x UCX_TLS=tcp,self -x UCX_NET_DEVICES=rail0; }

# compete PATH: leaves every contender's figures in PATH.jsonl.
compete() {
  need_namespaces
  build_mpi "$BENCH/$PROGRAM.c"
  local peers=("ompi4_$1")
  [[ ! -x ${PROGRAM}5 ]] || peers+=("ompi5_$1" "ucx_$1")
  take_turns "$1.jsonl" "bml_$1" "${peers[@]}"
}

beside_the_peers() {
  compete "$1"
  print_ratios "$1.jsonl" "bml_$1"
}

# These rows vary most, since a virtual machine's cores share a cache only some of the time.
case_shared_memory() { ROUNDS=${ROUNDS:-27} beside_the_peers sm; }
case_tcp() { beside_the_peers tcp; }

case_tcp_between_namespaces() {
  two_hosts 2
  # Open MPI names its segments after the host, and other cases have hosts of the same names.
  mount -t tmpfs shm /dev/shm
  write_agent
  # Each host's launcher would bind its only rank to the same core.
  LAUNCHER=("$TESTS/on-host" a) WRAPPER=("$BENCH/pinned" 1)
  RANKS=(-n 2 --host 'a,b' --bind-to none --mca plm_rsh_agent "$PWD/agent")
  beside_the_peers veth
}

# sweep SCALE SIZE...
sweep() {
  PROGRAM=mpi_more ARGUMENTS=(sizes "$@")
  BML_OPTIONS=(--scale "$1" --sizes "$(IFS=, && echo "${*:2}")")
}

case_latency_at_every_size() {
  local size sizes=()
  for ((size = 8; size <= 4 << 20; size *= 2)); do sizes+=("$size"); done
  sweep 0.5 "${sizes[@]}"
  compete sm
  grep latency sm.jsonl >latencies
  print_ratios latencies bml_sm
}

# PLOT=/some/file.svg keeps a picture of it.
case_every_size() {
  ROUNDS=${ROUNDS:-7}
  sweep 0.1 8 64 512 4096 16384 65536 262144 1048576 4194304
  beside_the_peers sm
  beside_the_peers tcp
  jq -rsf "$BENCH/sizes.jq" sm.jsonl tcp.jsonl >"${PLOT:-/dev/null}"
}

# The second table sets bml's tail beside its own when the sender waits for an answer.
send_then_compute() {
  local us=${COMPUTE_US:-200}
  PROGRAM=mpi_more ARGUMENTS=(pipeline 1 "$us") BML_OPTIONS=(--pipeline --compute "${us}us")
  beside_the_peers "$1"
  jq -c --arg bml "bml_$1" 'select(.who == $bml and .metric != "delay_us")
    | .who = {tail_us: "computing", answered_us: "waiting"}[.metric] | .metric = "tail_us"' "$1.jsonl" >tails
  print_ratios tails computing
}
case_send_then_compute_on_shared_memory() { send_then_compute sm; }
case_send_then_compute_on_tcp() { send_then_compute tcp; }

case_eight_ranks_on_two_cores() {
  taskset -pc 0,1 $BASHPID >/dev/null
  PROGRAM=mpi_more ARGUMENTS=(ring 1) BML_OPTIONS=(--ring --no-bind)
  RANKS=(-n 8 --oversubscribe --bind-to none --mca mpi_yield_when_idle 1)
  beside_the_peers sm
}

mapped() { bml_sm --alloc-mem --sizes 4M; }
memcpy() { ./floor | grep '"sm"'; }
case_alloc_mem_beside_memcpy() {
  cc -O2 -o floor "$BENCH/floor.c"
  take_turns results mapped memcpy
  print_ratios results mapped
}

plain() { bml_sm --sizes 8 "$@" | grep latency; }
idle_peers() { plain --idle-peers 1000; }
posted() { plain --posted 10000; }
case_what_is_idle_costs_nothing() {
  take_turns results plain idle_peers posted
  print_ratios results idle_peers plain
  print_ratios results posted plain
}

parked() { plain --parked 8; }
case_parked_threads() {
  ROUNDS=${ROUNDS:-27} take_turns results plain parked
  print_ratios results parked
}

[[ ${1:-} == --inside ]] || fetch_peers || true
run_cases "$@"
