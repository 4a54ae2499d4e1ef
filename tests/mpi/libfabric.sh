#!/usr/bin/env bash
# The provider under libfabric alone, with no MPI.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"
# shellcheck source=tests/provider.sh
source "$TESTS/provider.sh"
MPICC=(cc)
TIME_LIMIT=300

case_fi_info() {
  use_provider openmpi
  need fi_info
  run info fi_info -p bml -v
  expect_count 1 info.out 'prov_name: bml$'
  expect_text info.out 'type: FI_EP_RDM'
  expect_text info.out 'FI_RMA.*FI_ATOMIC'
  expect_no_text info.out 'FI_HMEM'
  expect_no_text info.err .
  run_expecting failure device fi_info -p bml -c FI_HMEM
}

is_listening() { [[ -n $(on a ss -Htln sport 47592) ]]; }

# ping_pong OPTION...: the server on host a, and the client on host b.
ping_pong() {
  local command=(fi_pingpong -p bml -e rdm -c -I 3 "$@")
  spawn server --on a "${command[@]}"
  while_running server is_listening
  run client --on b "${command[@]}" a
  await server
  cat server.err client.err >both.err
}

case_fi_pingpong() {
  use_provider openmpi
  need fi_pingpong
  two_hosts 1
  ping_pong -m msg -S all
  expect_carried both.err 2 $((16 << 20)) tcp
  ping_pong -m tagged -S 100000
  expect_carried both.err 2 300000 tcp
  expect_quiet both.err
}

# A card has no room for every address, and the only one that works is not the first.
case_first_contact_despite_a_dead_rail_and_useless_bridges() {
  use_provider openmpi
  need fi_pingpong nft
  two_hosts 2
  local host bridge
  for host in a b; do
    for bridge in {1..8}; do
      ip -n $host link add "docker$bridge" up type bridge
      ip -n $host link add "port$bridge" up master "docker$bridge" type veth peer "inside$bridge"
      ip -n $host link set "inside$bridge" up
      ip -n $host address add "198.19.$bridge.1/24" dev "docker$bridge"
    done
  done
  # Only fi_pingpong's own exchange of addresses may use rail0.
  on b nft 'add table inet dead; add chain inet dead in { type filter hook input priority 0; };
    add rule inet dead in iifname rail0 tcp sport != 47592 drop'
  ping_pong -S 100000
  expect_carried both.err 2 300000 tcp
  expect_traffic both.err 'all(.rail == "tcp:rail1")'
}

case_the_manual() {
  use_provider openmpi
  limit_backlog
  build manual -lfabric
  local transport
  for transport in sm tcp; do
    run $transport BML_MCA_btl=$transport ./manual
    expect_count 20 $transport.out '^ok '
    expect_carried $transport.err 1 $((8 << 20)) $transport
  done
}

case_one_sided() {
  use_provider openmpi
  build one-sided -lfabric
  local transport
  for transport in sm tcp; do
    run $transport BML_MCA_btl=$transport ./one-sided
    expect_count 14 $transport.out '^ok '
    expect_carried $transport.err 1 $((8 << 20)) $transport
  done
  run cramped BML_MCA_bml_max_operations=1 ./one-sided cramped
  expect_count 2 cramped.out '^ok '
}

case_unloading() {
  use_provider openmpi
  build unload -ldl
  run unload ./unload
  expect_count 2 unload.out '^opened bml$'
}

# ending NAME [VARIABLE=VALUE...]: that check of tests/mpi/endings.c, over each transport.
ending() {
  use_provider openmpi
  limit_backlog
  build endings -lfabric
  local transport
  for transport in ${TRANSPORTS:-sm tcp}; do
    run "$transport" BML_MCA_btl="$transport" "${@:2}" ./endings "$1"
    expect_text "$transport.out" '^ok$'
  done
  cat ./*.err >all
}

case_version_0_lists_the_provider() { TRANSPORTS=sm ending version_0; }

case_receives_outlive_a_closed_peer() {
  ending closed_peer
  expect_quiet all
}

case_receives_outlive_a_peer_that_never_connected() {
  export BML_MCA_bml_refusal_timeout=1s
  TRANSPORTS=sm,tcp ending unmet_peer
  expect_quiet all
}

case_a_receive_from_a_killed_peer_fails() { TRANSPORTS=sm ending killed_peer; }

case_injects_arrive_after_an_exit_without_closing() {
  ending exit_without_closing
  expect_quiet all
}

case_a_close_that_loses_messages_fails() {
  ending lossy_close BML_MCA_bml_close_timeout=1s
  expect_count 2 all '^bml: warning: .*never confirmed'
}

case_a_receive_that_meets_a_lost_message_fails() { ending lost_message BML_MCA_bml_close_timeout=1s; }

case_endpoints_that_owe_each_other_close() {
  ending mutual_close
  expect_count 4 all '^bml: warning: some messages were never'
  expect_no_text all 'had not taken everything'
}

case_a_loss_after_completion_fails_the_next_read() { TRANSPORTS=sm ending late_loss; }

case_an_unreceived_inject_holds_no_others_back() { TRANSPORTS=sm ending stuck_inject; }

case_a_claim_can_be_tried_again() { TRANSPORTS=sm ending full_endpoint BML_MCA_bml_max_operations=1; }

case_a_forked_child_gets_errors() {
  ending forked_child
  expect_quiet all
}

case_threads_may_be_cancelled() { ending cancelled_threads; }

case_errno_is_kept() { ending errno_is_kept; }

run_cases "$@"
