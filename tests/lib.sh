# shellcheck shell=bash
# What scenario files are made of. A file looks like this:
#
#   #!/usr/bin/env bash
#   # shellcheck source=tests/lib.sh
#   source "$(dirname "$0")/../lib.sh"
#
#   case_two_hosts_use_tcp() {
#     two_hosts 1
#     start_job a b -- "$BML" check --json
#     wait_job
#     expect_clean_check rank0.out
#     expect_json rank0.out 'all(.routes[]; .transport == "tcp")'
#   }
#
#   run_cases "$@"
#
# Run the file for all its cases, or give it their names; VERBOSE=1 shows what passing ones print.
# A case runs under `set -euo pipefail` in an empty folder, as root of network, process, mount and
# host-name namespaces of its own. Nothing that it starts can reach a real network or outlive it.
# In the guest it keeps the guest's network, with one fresh device: "$RDMA_DRIVER"0 on d0.

set -euo pipefail

TESTS=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd -P)
REPO=$(dirname "$TESTS")
SCENARIO=$(realpath "$0")
BML_BIN=$(realpath -m "${BML_BIN:-${CARGO_TARGET_DIR:-$REPO/target}/debug}")
BML=${BML:-$BML_BIN/bml}
export TESTS REPO BML_BIN BML PATH=$PATH:/usr/sbin:/sbin

# Seconds that a case may take. A file may change it, or set TIME_LIMITS[case] for one case.
TIME_LIMIT=120
declare -A TIME_LIMITS=() PID=()
readonly SKIPPED=77

# --- Verdicts ---

fail() {
  echo "failed: $*" >&2
  exit 1
}

# skip REASON: the case cannot run here. Under CI=true that is a failure.
skip() {
  echo "$*" >"$CASE_DIR/.skip"
  exit $SKIPPED
}

# need PROGRAM...
need() {
  local program
  for program; do
    command -v "$program" >/dev/null || skip "$program is missing; \`make test\` installs or builds it"
  done
}

# jq compiles `a < b` to `_less(a; b)`, and so on, which lets these replace the operators.
# shellcheck disable=SC2016
STRICT_JQ='def _at(value; key): key as $key | value
    | if type == "object" and has($key) or type == "array" and -length <= $key and $key < length
      then .[$key] else error("there is no \($key | tojson) in \(tojson[:200])") end;
  def _known: if . == null then error("null has no order") else . end;
  def _below(a; b): (a | _known) < (b | _known);
  def _less(a; b): _below(a; b); def _lesseq(a; b): _below(b; a) | not;
  def _greater(a; b): _below(b; a); def _greatereq(a; b): _below(a; b) | not;
  def all(items; condition): [items | condition]
    | if . == [] then error("all of nothing") else map(select(not)) == [] end;
  def all(condition): all(.[]; condition); def all: all(.);'

# strict_jq FILE [JQ_OPTION...] FILTER: jq, except that a missing key or index, an order with null
# and `all` of nothing are errors. Where they are meant, write `.key?` or `any(...) | not`.
strict_jq() {
  jq "${@:2:$#-2}" "$STRICT_JQ $(FILTER=${*: -1} awk -f "$TESTS/strict-jq.awk")" <"$1"
}

# expect_json FILE [JQ_OPTION...] FILTER: the filter yields true, under strict_jq.
expect_json() {
  local verdict
  verdict=$(strict_jq "$@" 2>&1) || true
  [[ $verdict == true ]] || fail "$1 does not satisfy: ${*: -1}"$'\n'"jq gave: ${verdict:-nothing}"
}

# expect_text FILE REGEX, expect_no_text FILE REGEX, expect_count N FILE REGEX (matching lines)
expect_text() { grep -Eq -- "$2" "$1" || fail "$1 lacks /$2/"; }
expect_no_text() { expect_count 0 "$@"; }
expect_count() {
  local found
  found=$(grep -Ec -- "$3" "$2") || true
  [[ $found == "$1" ]] || fail "$2 matches /$3/ on $found lines, not $1"
}

# expect_clean_check FILE: a `bml check --json` report with equal digests and perfect delivery.
expect_clean_check() {
  expect_json "$1" '.ok and (.agreement | length) == .size and (.agreement | unique | length) == 1'
  expect_json "$1" '(.routes | length) == .size * (.size - 1)'
  expect_json "$1" '.messages | .sent > 0 and .sent == .received
    and [.lost, .duplicated, .reordered, .corrupted] == [0, 0, 0, 0]'
}

# expect_routes FILE TRANSPORT [JQ_CONDITION]: there are such routes, and that transport alone
# carried their bytes. For example: expect_routes out tcp '.from == 2 or .to == 2'
expect_routes() {
  expect_json "$1" "[.routes[] | select(${3:-true})] | length > 0 and all(.transport == \"$2\"
    and (.bytes | with_entries(select(.value > 0)) | keys) == [\"$2\"])"
}

# eventually COMMAND...: waits until the command succeeds. The case's time limit bounds the wait.
eventually() {
  until "$@"; do sleep 0.05; done
}

# --- Processes ---

# spawn NAME [--on HOST] [VARIABLE=VALUE...] COMMAND...
# Starts a program in the background, with output in NAME.out and NAME.err and its id in PID[NAME].
spawn() {
  local name=$1 enter=()
  shift
  if [[ $1 == --on ]]; then
    enter=("$TESTS/on-host" "$2")
    shift 2
  fi
  # A shell makes its background jobs ignore these signals.
  "${enter[@]}" env --default-signal=INT,QUIT "$@" >"$name.out" 2>"$name.err" &
  PID[$name]=$!
}

# await NAME [STATUS]: waits for it to end with that status (default 0; "failure" for any other).
await() {
  local status=0 wanted=${2:-0}
  wait "${PID[$1]}" || status=$?
  [[ $status == "$wanted" || ($wanted == failure && $status != 0) ]] ||
    fail "$1 ended with status $status, not $wanted"
}

# run NAME ..., run_expecting STATUS NAME ...: spawn, then await.
run() { run_expecting 0 "$@"; }
run_expecting() {
  spawn "${@:2}"
  await "$2" "$1"
}

# start_rank RANK SIZE HOST [VARIABLE=VALUE...] COMMAND...
# Spawns "rankRANK" with the BML_* variables. HOST is a host's name, or "-" for the case's own.
start_rank() {
  local where=()
  [[ $3 == - ]] || where=(--on "$3")
  spawn "rank$1" "${where[@]}" BML_RANK="$1" BML_SIZE="$2" BML_ROOT="$JOB_ROOT" \
    BML_JOB_KEY="$JOB_KEY" "${@:4}"
}

# start_job HOST... -- COMMAND...: one rank for each host named. Rank 0 belongs on the first host.
start_job() {
  local hosts=() rank
  while [[ $1 != -- ]]; do
    hosts+=("$1")
    shift
  done
  JOB_SIZE=${#hosts[@]}
  for rank in "${!hosts[@]}"; do start_rank "$rank" "$JOB_SIZE" "${hosts[rank]}" "${@:2}"; done
}

# wait_job [STATUS]: awaits every rank of start_job.
# shellcheck disable=SC2120
wait_job() {
  local rank
  for ((rank = 0; rank < JOB_SIZE; rank++)); do await "rank$rank" "${1:-0}"; done
}

# --- Hosts and devices ---

# on HOST COMMAND...
on() { "$TESTS/on-host" "$@"; }

# add_host NAME: a host with its own name and only a loopback interface.
add_host() {
  need_namespaces
  ip netns add "$1"
  ip -n "$1" link set lo up
  touch "/run/netns/.$1.uts"
  unshare --uts="/run/netns/.$1.uts" hostname "$1"
}

# two_hosts [RAILS]: hosts a and b, joined by interfaces rail0, rail1, ...
# On railN, a is 198.18.N.1 and b is 198.18.N.2. Their names and JOB_ROOT lead over rail0.
two_hosts() {
  local rail
  add_host a
  add_host b
  for ((rail = 0; rail < ${1:-1}; rail++)); do
    ip -n a link add "rail$rail" type veth peer name "rail$rail" netns b
    ip -n a address add "198.18.$rail.1/24" dev "rail$rail"
    ip -n b address add "198.18.$rail.2/24" dev "rail$rail"
    ip -n a link set "rail$rail" up
    ip -n b link set "rail$rail" up
    eventually link_is_up a "rail$rail"
    eventually link_is_up b "rail$rail"
  done
  printf '198.18.0.1 a\n198.18.0.2 b\n' >>"$CASE_DIR/.hosts"
  JOB_ROOT=198.18.0.1:7400
}

link_is_up() { [[ $(ip -n "$1" -brief link show "$2") == *' UP '* ]]; }

# rdma_device N [DRIVER]: in the guest, device DRIVERN on a dummy interface dN at 198.19.N.1.
rdma_device() {
  local driver=${2:-$RDMA_DRIVER}
  ip link add "d$1" type dummy
  ip address add "198.19.$1.1/24" dev "d$1"
  ip link set "d$1" up
  rdma link add "$driver$1" type "$driver" netdev "d$1"
}

# For a case that must not run on the machine's real network.
need_namespaces() {
  [[ $ISOLATED == true ]] || skip "this user cannot create namespaces; run the tests as root"
}

# --- Running cases ---

# shellcheck source=tests/cases.sh
source "$TESTS/cases.sh"
