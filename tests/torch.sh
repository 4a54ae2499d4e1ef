# shellcheck shell=bash
# Runs PyTorch programs on bml. Source it after lib.sh, and call fetch_torch before run_cases.

# shellcheck source=tests/torch-runtime.sh
source "$TESTS/torch-runtime.sh"
# shellcheck source=tests/provider.sh
source "$TESTS/provider.sh"
# shellcheck source=tests/faults.sh
source "$TESTS/faults.sh"
# shellcheck source=tests/networks.sh
source "$TESTS/networks.sh"

# use_torch: the package is installed, as after `pip install`, and nothing else is set.
use_torch() {
  need_namespaces
  need "$BML" jq
  [[ -e $TORCH/installed ]] || skip "$TORCH holds no PyTorch; install micromamba, or set TORCH"
  [[ -e $BML_BIN/python/bml/_native.abi3.so ]] || skip "the Python package is missing; \`make test\` builds it"
  export PATH=$TORCH/bin:$PATH PYTHONPATH=$BML_BIN/python PYTHONDONTWRITEBYTECODE=1 OMP_NUM_THREADS=1
}

# redirect: what a user types, and a report at close.
redirect() {
  local exports
  exports=$("$BML" env torch)
  eval "$exports"
  export BML_MCA_bml_show_traffic=true
}

# read_traffic FILE: bml_show_traffic's lines about rails, as an array in FILE.json.
read_traffic() {
  jq -Rn '[inputs | capture("traffic: .*endpoint (?<id>\\w+)\\) with .*: (?<transport>\\w+):\\S+ sent (?<sent>\\d+) bytes, received (?<received>\\d+)")
    | (.sent, .received) |= tonumber]' "$1" >"$1.json"
}

# expect_bytes FILE RANKS BYTES TRANSPORT: by bml's report, that many processes each sent and
# received that many bytes, over this transport alone.
expect_bytes() {
  read_traffic "$1"
  expect_json "$1.json" "group_by(.id) | length == $2 and all((map(.sent) | add) >= $3
    and (map(.received) | add) >= $3 and all(.transport == \"$4\"))"
}

# start_torchrun static|c10d ARGUMENT...: an agent with one worker on each of hosts a and b, spawned
# under those names. Host a serves the store, which b reaches over rail0.
start_torchrun() {
  local host node=0 where
  for host in a b; do
    case $1 in
      static) where=(--master-addr a --node-rank $((node++))) ;;
      c10d) where=(--rdzv-backend c10d --rdzv-endpoint a:29400 --rdzv-id job --local-addr "$host") ;;
    esac
    spawn $host --on $host torchrun --nnodes 2 --nproc-per-node 1 "${where[@]}" "${@:2}"
  done
}

await_torchrun() {
  await a
  await b
  cat a.out b.out >job.out
  cat a.err b.err >job.err
}

# train_on_gloo MODE...: writes gloo.out, with the weights to expect. Call it before `redirect`.
train_on_gloo() {
  BML_MCA_bml_show_traffic=true run gloo torchrun --standalone --nproc-per-node 2 "$TESTS/torch/train.py" "$@"
  expect_count $# gloo.out '^RESULT \w+ [0-9a-f]{16}$'
  expect_no_text gloo.err 'bml'
}

expect_gloos_weights() {
  [[ $(grep ^RESULT "$1") == "$(grep ^RESULT gloo.out)" ]] || fail "$1 does not have Gloo's weights"
}

# spoil_rail drop|down|slow RAIL. A slow one is left 1 Mbit/s each way.
spoil_rail() {
  local host
  case $1 in
    drop) silence "$2" ;;
    down) break_rail down "$2" ;;
    slow) for host in a b; do tc -n $host qdisc replace dev "rail$2" root tbf rate 1mbit burst 16k latency 200ms; done ;;
  esac
}

# expect_spoilt drop|down|slow RAIL: the fault met traffic.
expect_spoilt() {
  local host
  case $1 in
    drop) expect_dropped b "$2" ;;
    down) expect_text job.err "^bml: warning: rank .*tcp:rail$2 failed" ;;
    slow)
      for host in a b; do tc -n $host -s -j qdisc show dev "rail$2"; done >queues
      expect_json queues -s 'map(.[0].overlimits) | add > 0'
      ;;
  esac
}

# train_through FAULT RAIL static|c10d MODE: that rail fails at the tenth step of train.py. The job
# must give Gloo's weights, and both agents must end well.
train_through() {
  local before
  use_torch
  need nft tc ss
  train_on_gloo "$4"
  redirect
  two_hosts 2
  touch hold
  start_torchrun "$3" "$TESTS/torch/train.py" "$4"
  while_running a grep -q FLOWING a.out b.out
  (($(rail_bytes "$2") > 1 << 20)) || fail "rail$2 was not in use"
  spoil_rail "$1" "$2"
  before=$(rail_bytes $((1 - $2)))
  rm hold
  await_torchrun

  expect_gloos_weights job.out
  expect_no_text job.err 'Traceback|not protected'
  expect_bytes job.err 2 $((40 * 5000000)) tcp
  # A step moves over 5 MB each way, and 30 came after the fault.
  (($(rail_bytes $((1 - $2))) - before > 25 * 2 * 5000000)) || fail "the other rail did not take over"
  expect_spoilt "$1" "$2"
}

# run_suite NAME BACKEND CARRIER [REGEX]: PyTorch's own tests, with their verdicts in NAME.json.
# They run on three ranks, as in PyTorch, and those that ask for more on four, or else on eight.
run_suite() {
  local ranks cases=${4:-.}
  for ranks in 3 4 8; do
    python "$TESTS/torch/suite.py" "$2" "$3" $ranks "$cases" >"$1.$ranks" 2>>"$1.log" || fail "$(tail "$1.log")"
    cases=$(jq -r '[to_entries[] | select(.value.why // "" | test("world ?size"; "i")).key + "$"] | join("|")' "$1.$ranks")
    [[ -n $cases ]] || break
  done
  jq -s add "$1".[348] >"$1.json"
  sed -n '/^--- /,/^--- end/p' "$1.log" >"$1.err"
  jq -r --arg name "$1" '"\($name): " + ([.[].verdict] | group_by(.) | map("\(length) \(.[0])") | join(", "))' "$1.json"
}
