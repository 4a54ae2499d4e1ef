# shellcheck shell=bash
# What the benchmarks share: a namespace of their own, the peer libraries, and the arithmetic.
#
# Single figures on a shared machine move severalfold between runs, so contenders take turns for
# some rounds and only ratios within a round are compared. ROUNDS overrides each case's own number.

BENCH=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd -P)
export BML_BIN=${BML_BIN:-${CARGO_TARGET_DIR:-$BENCH/../../target}/release}
# Open MPI 5 and UCX, from conda-forge.
PEERS=${PEERS:-${XDG_CACHE_HOME:-$HOME/.cache}/bml/peers}

# Call it before entering a namespace, which has no network. False if they cannot be had.
fetch_peers() {
  [[ -x $PEERS/bin/mpirun ]] && return
  command -v micromamba >/dev/null && micromamba create -qy -p "$PEERS" -c conda-forge openmpi ucx libfabric >&2 && return
  echo "*** NOT COMPARED: Open MPI 5 and UCX. Install micromamba, or set PEERS. ***" >&2
  return 1
}

# build_mpi SOURCE: ./NAME4 for the system's Open MPI, and ./NAME5 for the one in PEERS.
build_mpi() {
  local name
  export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
  name=$(basename "$1" .c)
  mpicc.openmpi -O2 -o "${name}4" "$1"
  [[ ! -x $PEERS/bin/mpicc ]] || OMPI_CC=gcc "$PEERS/bin/mpicc" -O2 -o "${name}5" "$1"
}

# enable_mptcp: on hosts a and b, a connection over rail0 adds a subflow over rail1, in a program
# that preloads MPTCP_LIBRARY.
enable_mptcp() {
  local host end=0
  MPTCP_LIBRARY=$(find /usr/lib -name 'libmptcpwrap.so*' -type f -print -quit)
  [[ -n $MPTCP_LIBRARY && -e /proc/sys/net/mptcp/enabled ]] || skip "MPTCP or mptcpize is missing"
  for host in a b; do
    # Some kernels start each namespace with it off.
    on $host sysctl -qw net.mptcp.enabled=1
    ip -n $host mptcp limits set subflows 4 add_addr_accepted 4
    ip -n $host mptcp endpoint add "198.18.1.$((++end))" dev rail1 signal
  done
}

# take_turns FILE CONTENDER...: each contender is a function that prints lines such as
# {"metric":"latency_us","bytes":8,"value":0.3}. The order rotates from round to round.
take_turns() {
  local file=$1 round turn who
  shift
  for ((round = 0; round < ${ROUNDS:-9}; round++)); do
    for ((turn = 0; turn < $#; turn++)); do
      who=${*:(round + turn) % $# + 1:1}
      "$who" | jq -c --arg who "$who" --argjson round $round '. + {$who, $round}'
    done
  done >"$file"
}

readonly STATISTICS='
  def median: sort | (.[(length - 1) / 2 | floor] + .[length / 2 | floor]) / 2;
  def short: if . >= 100 then round elif . >= 10 then . * 10 | round / 10
    elif . >= 0.1 then . * 100 | round / 100 else . * 1000 | round / 1000 end;
  def title: .metric + if .burst then "/\(.burst)" else "" end;'

# print_ratios FILE SUBJECT [PEER...]: for each row, the subject's median ratio to whichever peer
# (by default, of all the others) it compares worst with, and the least and greatest ratio.
print_ratios() {
  jq -rs --arg subject "$2" "$STATISTICS"'
    ["metric", "bytes", $subject, "best peer", "its value", "ratio", "spread"],
    (group_by([.metric, .bytes, .burst])[]
      | (.[0].metric | test("_(us|ms|s)$")) as $lower_is_better
      | (map(select(.who == $subject)) | sort_by(.round)) as $ours
      | select($ours != [])
      | map(select(.who != $subject and ($ARGS.positional == [] or IN(.who; $ARGS.positional[]))))
      | select(. != []) | group_by(.who)
      | map({who: .[0].who, value: (map(.value) | median), ratios: map($ours[.round].value / .value)})
      | sort_by(.ratios | median) | (if $lower_is_better then last else first end)
      | [($ours[0] | title), $ours[0].bytes, ($ours | map(.value) | median | short), .who, (.value | short),
         (.ratios | median | short), "\(.ratios | min | short)-\(.ratios | max | short)"])
    | @tsv' "$1" --args "${@:3}" | awk -F '\t' '{ printf "%-16s %8s %12s  %-14s %10s %6s  %s\n", $1, $2, $3, $4, $5, $6, $7 }'
}

# print_values FILE: for figures that need no peer, each row's median, least and greatest.
print_values() {
  jq -rs "$STATISTICS"'
    ["metric", "bytes", "of", "median", "spread"],
    (group_by([.metric, .bytes, .who])[] | map(.value) as $values | .[0]
      | [.metric, .bytes, .who, ($values | median | short), "\($values | min | short)-\($values | max | short)"])
    | @tsv' "$1" | awk -F '\t' '{ printf "%-16s %8s  %-14s %10s  %s\n", $1, $2, $3, $4, $5 }'
}
