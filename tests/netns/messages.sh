#!/usr/bin/env bash
# What a job prints when something fails, and what it must never print.
# It mostly waits.
# shellcheck source=tests/steps.sh
source "$(dirname "$0")/../steps.sh"

case_a_silent_rail_is_one_line_with_rank_host_rail_cause_and_remedy() {
  two_hosts 2
  start_stream --sizes 8,1M
  break_rail drop 0
  until_rank 0 '.rails["tcp:rail0"].state != "active"'
  until_rank 1 '.rails["tcp:rail0"].state != "active"'
  finish_stream
  gather
  expect_count 1 job.log WARN
  expect_text job.log 'rank 0 on a to rank 1 on b: tcp:rail0 failed \(.+\); traffic moved to tcp:rail1; check that link'
}

case_a_socket_buffer_beyond_the_limit_is_named_and_left_to_the_kernel() {
  (($(</proc/sys/net/core/wmem_max) < 1 << 28)) || skip "net.core.wmem_max is too high"
  two_hosts 1
  on a sh -c 'echo 4096 65536 1073741824 >/proc/sys/net/ipv4/tcp_wmem'
  on b sh -c 'echo 4096 4096 4096 >/proc/sys/net/ipv4/tcp_wmem'
  export BML_MCA_btl_tcp_sndbuf=1G
  local most
  most=$(</proc/sys/net/core/wmem_max)
  start_stream
  on a ss -Htnm dst 198.18.0.2 >a.sockets
  on b ss -Htnm dst 198.18.0.1 >b.sockets
  finish_stream
  expect_count 1 rank0.err "btl_tcp_sndbuf is 1073741824, but net.core.wmem_max allows only $most, so the kernel tunes"
  expect_count 1 rank1.err "allows only $most, so that is used"
  expect_no_text a.sockets "tb$((2 * most)),"
  expect_text b.sockets "tb$((2 * most)),"
}

case_a_rank_warns_once_however_many_peers_lose_a_rail() {
  two_hosts 2
  hold end
  start_job a b b b b b b -- "$RANK" exchange --all-pairs --sizes 4M
  reached end
  eventually count_is 6 on a ss -Htn state established dst 198.18.0.2
  ip -n a link set rail0 down
  eventually test -s rank0.err
  release end
  wait_job 0
  expect_count 1 rank0.err .
  expect_text rank0.err 'rank 0 on a to rank . on b: tcp:rail0 failed'
}

# `check` has every rank talk to every other, so 32 ends of 16 pairs see the fault.
case_a_rail_that_many_ranks_lose_is_one_line_for_the_job() {
  two_hosts 2
  start_job a a a a b b b b -- "$BML" check --json --seconds 3 --sizes 8,1000 \
    --mca bml_inject tcp/rail0:stall+1s
  wait_job 0
  expect_clean_check rank0.out
  expect_json rank0.out '[.events[] | select(.kind == "failover") | .rank] | unique | length == 8'
  cat rank?.err >job.log
  expect_count 1 job.log 'tcp:rail0 failed \(no answer.*\); traffic moved to tcp:rail1'
}

case_a_transport_that_fails_on_many_ranks_is_one_line_for_the_job() {
  two_hosts 1
  start_job a a b b -- BML_MCA_bml_inject=sm:add_procs@2,3 "$RANK" exchange --all-pairs
  wait_job 0
  gather
  expect_count 1 job.log 'ranks 2-3 on b.*sm.*add_procs'
  # The other says that faults are being injected.
  expect_count 2 job.log .
}

case_a_peers_names_cannot_steer_a_terminal() {
  two_hosts 1
  local name=$'x\e[2J\a\u009b'
  ip -n b link set rail0 down
  ip -n b link set rail0 name "$name"
  ip -n b link set "$name" up
  eventually link_is_up a rail0
  JOB_SIZE=2
  hold start
  start_rank 0 2 a "$RANK" exchange
  start_rank 1 2 b "BML_MCA_btl_tcp_$name=1" "$RANK" exchange --hostname "$name"$'\nError: forged'
  reached start
  kill -KILL "${PID[rank1]}"
  release start
  await rank0 failure
  expect_text rank0.err 'warning: rank 1 on x.*btl_tcp_x'
  expect_text rank0.err '^Error: rank 1 on x.*forged has gone'
  expect_count 2 rank0.err .
  ! LC_ALL=C grep -aq $'[\e\a]\\|\xc2\x9b' rank0.err || fail "a control character got through"
}

# spellings FILE: the first bytes of a secret, in the ways that a program might print them.
spellings() {
  head -c 6 "$1" | od -An -tx1 | tr -d ' '
  head -c 6 "$1" | od -An -tx1 | tr ' ' '\n' | tac | tr -d '\n' && echo
  head -c 6 "$1" | od -An -tu1 | xargs | tr ' ' ,
  head -c 6 "$1" | base64
}

case_secrets_are_in_no_log_report_or_command_line() {
  two_hosts 2
  hold end
  start_job a a b -- BML_MCA_btl_base_verbose=100 BML_MCA_mpi_show_mca_params=all \
    "$RANK" exchange --all-pairs --expose
  reached end
  break_rail reset 0
  eventually grep -q 'tcp:rail0 failed' rank0.err
  cat /proc/[0-9]*/cmdline >public 2>/dev/null || true
  ss -xa >>public
  on a ss -xa >>public
  kill -KILL "${PID[rank2]}"
  release end
  wait
  expect_text rank0.err 'debug: '
  cat rank?.{out,err} >>public
  for file in rank?.secret; do spellings "$file"; done >secrets
  echo "$JOB_KEY" >>secrets
  expect_count 13 secrets ........
  ! tr -d ' ' <public | grep -aiFf secrets || fail "a secret was shown"
}

run_cases "$@"
