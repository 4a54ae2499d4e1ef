#!/usr/bin/env bash
# `bml qualify`, and what `bml info` says of real ports. Longer cases are in wire/extra/qualify.sh.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"
# shellcheck source=tests/rdma.sh
source "$TESTS/rdma.sh"
# shellcheck source=tests/qualify.sh
source "$TESTS/qualify.sh"

case_two_ranks_on_one_host() {
  need ib_send_lat ib_read_bw
  mca bml_suspect_timeout=10s bml_connect_timeout=60s bml_spin_time=100us
  echo earlier >bml-qualify.txt
  if ! "$BML" qualify -n 2 "${QUICK[@]}" >job.out 2>job.err; then
    # Now and then perftest itself crashes in the guest. Nothing else earns a second try.
    expect_text job.out '^bml qualify: FAILED; [0-9]+ passed, 1 failed'
    expect_text job.out '^  FAIL .*, ib_[a-z_]+, round 1 .*killed by signal 11'
    echo "perftest crashed, so the command runs again"
    rm bml-qualify-2.txt
    run job "$BML" qualify -n 2 "${QUICK[@]}"
  fi
  expect_text job.out 'report is in .*/bml-qualify-2.txt'
  expect_text bml-qualify.txt '^earlier$'
  expect_qualified bml-qualify-2.txt "${RDMA_DRIVER}0:1"
  expect_count 2 bml-qualify-2.txt '^      No problem found'
  [[ $RDMA_DRIVER == rxe ]] && roce_ports=2 || roce_ports=0
  expect_count "$roce_ports" bml-qualify-2.txt '^    RoCE traffic class$'
}

case_info_says_whether_there_is_a_registration_cache() {
  local no_admin=(setpriv --bounding-set -sys_admin --inh-caps -sys_admin)
  run root "$BML" info
  expect_text root.out "^  openib:${RDMA_DRIVER}0:1 +between hosts"
  expect_text root.out '^  tcp:d0 +standby between hosts'
  expect_text root.out 'RDMA has a registration cache'
  run user "${no_admin[@]}" "$BML" info
  expect_text user.out 'RDMA has no registration cache'
  expect_text user.out 'see btl_openib_cache_unverified'
  run asked "${no_admin[@]}" "$BML" info --mca btl_openib_cache_unverified 1
  expect_text asked.out 'RDMA has a registration cache'
  run off "$BML" info --mca btl_openib_cache_size 0
  expect_text off.out 'btl_openib_cache_size is 0'
}

# Without tcp, only openib's use of the interfaces can bring the finding.
case_rdma_ports_on_one_subnet_are_diagnosed() {
  rdma_device 1
  ip address add 198.19.0.2/24 dev d1
  run info "$BML" info --json --mca btl openib,self
  expect_json info.out '[.diagnosis[] | select(.kind == "shared_subnet")] | length == 1
    and all((.problem | test("d0 and d1 share 198.19.0.0/24")) and (.remedy | test("arp_ignore=1")))'
}

run_cases "$@"
