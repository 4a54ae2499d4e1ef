#!/usr/bin/env bash
# PyTorch on bml beside PyTorch on Gloo. The ranks are not pinned, since torchrun does not pin them.
# shellcheck source=tests/bench/common.bash
source "$(dirname "$0")/common.bash"
# shellcheck source=tests/lib.sh
source "$BENCH/../lib.sh"
# shellcheck source=tests/torch.sh
source "$TESTS/torch.sh"
export VERBOSE=1
TIME_LIMIT=900

# start_pair HOST HOST ARGUMENT...
start_pair() {
  local rank hosts=("$1" "$2")
  for rank in 0 1; do
    spawn rank$rank --on "${hosts[rank]}" RANK=$rank WORLD_SIZE=2 MASTER_ADDR=a MASTER_PORT=29500 \
      BML_MCA_bml_show_traffic=true python "$BENCH/torch_speed.py" "${@:3}"
  done
}

# end_pair TRANSPORT: prints the figures, which count only if bml reports that this carried them.
end_pair() {
  await rank0
  await rank1
  cat rank[01].err >report
  expect_bytes report 2 $((1 << 27)) "$1"
  grep '^{' rank0.out
  rm rank[01].{out,err}
}

# beside_gloo HOST TRANSPORT MODE
beside_gloo() {
  start_pair a "$1" "$3" "${ROUNDS:-9}" bml gloo
  end_pair "$2" >results
  print_ratios results bml
}

case_between_hosts() {
  use_torch
  two_hosts 1
  GLOO_SOCKET_IFNAME=rail0 beside_gloo b tcp all_reduce
}

case_on_one_host() {
  use_torch
  two_hosts 1
  GLOO_SOCKET_IFNAME=lo beside_gloo a sm all_reduce
}

two_gigabit_rails() {
  local host rail
  use_torch
  two_hosts 2
  for host in a b; do
    for rail in rail0 rail1; do tc -n $host qdisc replace dev $rail root tbf rate 1gbit burst 256k latency 20ms; done
  done
}

case_ddp_on_two_rails() {
  two_gigabit_rails
  GLOO_SOCKET_IFNAME=rail0,rail1 beside_gloo b tcp step
}

one_rail() {
  BML_MCA_btl_tcp_if_include=rail0 start_pair a b step 1 bml
  end_pair tcp
}

after_a_death() {
  touch hold
  start_pair a b step 1 bml
  while_running rank0 grep -q FLOWING rank0.err
  break_rail drop 1
  rm hold
  end_pair tcp
  expect_text report '^bml: warning: .*tcp:rail1'
  mend_rail drop 1
}

case_ddp_after_a_rail_dies() {
  two_gigabit_rails
  take_turns results after_a_death one_rail
  print_ratios results after_a_death
}

fetch_torch "$@"
run_cases "$@"
