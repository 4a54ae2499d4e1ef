#!/usr/bin/env bash
# Two hosts that bml cannot tell apart by their ids.
# It mostly waits.
# shellcheck source=tests/launched.sh
source "$(dirname "$0")/../launched.sh"

# Both endpoints get one loopback port, so each finds a stranger where it expects its peer.
export BML_MCA_btl_tcp_port_min_v4=5000 BML_MCA_btl_tcp_port_min_v6=5000

# twins KIND: makes ./twin, which runs a command with no /proc, or with one that both hosts share.
twins() {
  mkdir -p proc
  if [[ $1 == cloned ]]; then
    mkdir -p proc/sys/kernel/random
    echo 6f1c2b0e-0000-4000-8000-000000000001 >proc/sys/kernel/random/boot_id
  else
    on a hostname twin
    on b hostname twin
  fi
  printf '#!/bin/sh -e\nmount --bind proc /proc\nexec "$@"\n' >twin
  chmod +x twin
}

case_a_job_falls_back_to_the_network() {
  local kind
  two_hosts 2
  for kind in namesakes cloned; do
    twins $kind
    start_job a b a b -- ./twin "$BML" check --json --sizes 8,1M
    wait_job
    expect_clean_check rank0.out
    expect_routes rank0.out sm '.from % 2 == .to % 2'
    expect_routes rank0.out tcp '.from % 2 != .to % 2'
    expect_json rank0.out 'all(.routes[] | select(.transport == "sm"); [.rails[].label] == ["sm:memory", "tcp:lo"])'
  done
}

case_bare_endpoints_fall_back_to_the_network() {
  local port
  two_hosts 1
  twins cloned
  build_start 1
  for port in 5000 6000; do
    rm -f first second
    spawn first --on a ./twin ./start cards first second
    run second --on b BML_MCA_btl_tcp_port_min_v{4,6}=$port ./twin ./start cards second first
    await first
  done
}

run_cases "$@"
