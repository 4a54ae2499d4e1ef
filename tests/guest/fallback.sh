#!/usr/bin/env bash
# When openib fails on some ranks at start-up, every rank agrees on what to use instead.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"
# shellcheck source=tests/rdma.sh
source "$TESTS/rdma.sh"

NO_CQ='openib failed in add_procs: ibv_create_cq: Invalid argument'

case_every_pair_uses_openib() {
  use_default_rdma
  run check "$BML" check -n 4 --json
  cp check.out rank0.out
  expect_tcp_for
  expect_json check.out 'all(.routes[]; .bytes.openib > 4194304 and .standby == ["tcp"]) and .events == []'
  expect_no_text check.err .
}

# A false suspicion may move traffic for a while, so only delivery is certain.
case_default_timeouts_lose_nothing() {
  mca btl=openib,tcp,self
  check 4
  expect_clean_check rank0.out
  expect_json rank0.out 'any(.routes[]; .bytes.openib > 0)'
}

case_one_rank_fails() {
  use_default_rdma
  run check "$BML" check -n 4 --json --sizes 0,3000,300000 --mca bml_inject openib:create_cq@2
  cp check.out rank0.out
  cp check.err job.log
  expect_tcp_for 2
  expect_json check.out "[.routes[] | select(.reason | contains(\"rank 2: $NO_CQ\"))] | length == 6"
  expect_warnings "rank 2.*$NO_CQ; its pairs use tcp"
}

case_the_failed_rank_holds_nothing() {
  use_rdma bml_inject=openib:create_cq@2
  exercise 4 fallback --failed 2
  expect_warnings "rank 2.*$NO_CQ"
}

case_every_subset_fails() {
  local subset rank failed
  use_rdma
  for ((subset = 1; subset < 16; subset++)); do
    failed=()
    for rank in 0 1 2 3; do ((subset >> rank & 1)) && failed+=("$rank"); done
    mca "bml_inject=openib:create_cq@$(IFS=,; echo "${failed[*]}")"
    check 4
    expect_tcp_for "${failed[@]}"
    expect_warnings "$NO_CQ"
  done
}

case_a_rank_lacks_locked_memory() {
  use_rdma
  RANK_PREFIX[2]="prlimit --memlock=65536 ${UNPRIVILEGED[*]}"
  exercise 4 fallback --failed 2
  expect_warnings 'rank 2.*add_procs: .*ulimit -l. is 64 KiB.*its pairs use tcp'
}

case_scope_job_moves_every_pair() {
  use_rdma bml_inject=openib:create_cq@2 bml_fallback_scope=job
  check 4
  expect_carriers '"tcp"'
  expect_warnings "rank 2.*$NO_CQ; every rank dropped openib"
}

case_one_of_two_devices_fails() {
  rdma_device 1
  use_rdma "bml_inject=openib/${RDMA_DRIVER}0:create_cq@2"
  check 3
  expect_tcp_for
  expect_warnings "rank 2.*openib:${RDMA_DRIVER}0:1 failed in add_procs.*its pairs use openib"
}

# The timeouts are far beyond the case's limit, so passing shows that nobody waited for one.
case_without_tcp_every_rank_names_the_pairs() {
  local rank
  use_rdma btl=openib,self bml_inject=openib:create_cq@2 bml_boot_timeout=3600s bml_connect_timeout=3600s
  start_ranks 4 "$EXERCISE" fallback
  wait_job 1
  for rank in 0 1 2 3; do
    expect_text "rank$rank.err" 'no transport joins 3 of .* unreachable'
    expect_count 3 "rank$rank.err" 'rank (2 .* and rank 3|[01] .* and rank 2) '
    expect_text "rank$rank.err" "because rank 2: $NO_CQ"
  done
}

holds_a_listener() { [[ $(rdma resource show cm_id) == *"LISTEN"*"pid ${PID[$1]} "* ]]; }

case_a_rank_dies_during_start_up() {
  use_rdma bml_boot_timeout=3600s
  start_rank 0 3 - "$BML" check
  start_rank 2 3 - "$BML" check
  eventually holds_a_listener rank2
  kill -KILL "${PID[rank2]}"
  await rank0 1
  expect_text rank0.err 'rank 2 ended'
}

case_a_rank_never_arrives() {
  use_rdma bml_boot_timeout=2s
  start_rank 0 2 - "$BML" check
  await rank0 1
  expect_text rank0.err 'rank 1 did not arrive within bml_boot_timeout'
}

case_a_runtime_gives_its_own_all_gather() {
  use_rdma bml_inject=openib:create_cq@2
  # Nothing can serve this address, so the job cannot have started through the rendezvous.
  JOB_ROOT=none exercise 4 fallback --failed 2 --own-all-gather
  expect_warnings "rank 2.*$NO_CQ"
}

case_bare_endpoints_fail_after_swapping_cards() {
  use_rdma bml_inject=openib:create_cq@1,3
  exercise 4 bare-endpoints
  expect_warnings 'failed in add_procs: ibv_create_cq' 'failed in add_procs: ibv_create_cq'
}

# Rank 0 has both kinds of device, ranks 1 and 2 one each, and rank 3 none.
case_roce_on_some_ranks_and_iwarp_on_others() {
  local other=rxe
  [[ $RDMA_DRIVER == siw ]] || other=siw
  rdma_device 1 $other
  use_rdma
  RANK_PREFIX=([1]="BML_MCA_btl_openib_if_include=${RDMA_DRIVER}0"
    [2]="BML_MCA_btl_openib_if_include=${other}1"
    [3]="BML_MCA_btl_openib_if_exclude=${RDMA_DRIVER}0,${other}1")
  check 4
  expect_carriers 'if [.from, .to] | sort | . == [0, 1] or . == [0, 2] then "openib" else "tcp" end'
  expect_warnings
}

case_the_check_measures_every_rdma_port_and_names_one_that_is_down() {
  local n
  for n in 1 2 3; do rdma_device $n; done
  ip link set d3 down
  use_rdma "btl_openib_if_include=$(echo "$RDMA_DRIVER"{0..3} | tr ' ' ,)"
  check 2
  expect_carriers '"openib"'
  # The third port is a reserve, and tcp a standby, so only their tests have crossed them.
  expect_json rank0.out '(.ports | map(select(.bytes_checked > 0).module[:3]) == ["ope", "ope", "ope", "tcp"])
    and (.routes[0].rails | map(select(.bytes_sent + .bytes_received == 0)) | length >= 2)
    and (.degraded | map([.module[-3:], .kind]) == [["3:1", "down"]])'
}

run_cases "$@"
