#!/usr/bin/env bash
# The system's Open MPI on the provider.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"
# shellcheck source=tests/provider.sh
source "$TESTS/provider.sh"
TIME_LIMIT=300

case_semantics_on_one_host() {
  use_provider openmpi
  check_semantics sm
  expect_quiet job.err
}

case_semantics_across_hosts() {
  use_provider openmpi
  across_hosts 2
  check_semantics sm tcp
}

case_netpipe_integrity() {
  use_provider openmpi
  need NPopenmpi
  across_hosts 1
  run job "${LAUNCH[@]}" -n 2 NPopenmpi -i -n 3 -u 4194304
  expect_count 40 job.err 'Integrity check passed'
  expect_no_text job.err 'Integrity check failed'
  expect_carried job.err 2 $((16 << 20)) tcp
}

# Open MPI's `btl` and bml's have the same name, and each must reach only its owner.
case_parameters() {
  use_provider openmpi
  build ping-pong
  touch stop
  run theirs "${LAUNCH[@]}" --mca btl self,tcp -n 2 ./ping-pong
  expect_carried theirs.err 2 $((256 << 10)) sm
  expect_quiet theirs.err

  mkdir -p "$XDG_CONFIG_HOME/bml"
  echo 'btl = tcp' >"$XDG_CONFIG_HOME/bml/mca-params.conf"
  run file "${LAUNCH[@]}" -n 2 ./ping-pong
  expect_carried file.err 2 $((256 << 10)) tcp

  run silent BML_MCA_bml_show_traffic=false "${LAUNCH[@]}" -n 2 ./ping-pong
  expect_no_text silent.err .

  run_expecting failure wrong BML_MCA_btl_tcp_eager_limit=banana "${LAUNCH[@]}" -n 2 ./ping-pong
  expect_text wrong.err '^bml: error: .*btl_tcp_eager_limit.*banana'
}

# Open MPI is told that each rank has a core to itself, so only the provider gives way.
case_ranks_that_share_a_core() {
  use_provider openmpi
  build ping-pong
  local core
  core=$(awk '/^Cpus_allowed_list/ { print $2 + 0 }' /proc/self/status)
  spawn job taskset -c "$core" "${LAUNCH[@]}" --mca mpi_yield_when_idle 0 -n 4 ./ping-pong
  play_rounds 20
  end_ping_pong
  expect_carried job.err 4 $((15 << 20)) sm
}

case_with_no_rail_left_the_job_ends_and_says_why() {
  use_provider openmpi
  build ping-pong
  export BML_MCA_bml_peer_timeout=5s
  across_hosts 1
  spawn job "${LAUNCH[@]}" -n 2 ./ping-pong
  play_rounds 2
  ip -n a link set rail0 down
  ip -n a link set rail1 down
  await job failure
  expect_text job.err '^bml: warning: .*bml_peer_timeout.*rail0.*rail1'
}

# No operation names the peer, and the one send has completed.
case_with_no_rail_left_a_job_that_waits_for_anyone_ends() {
  use_provider openmpi
  build habits -lm
  export BML_MCA_bml_peer_timeout=3s
  across_hosts 1
  spawn job "${LAUNCH[@]}" -n 2 ./habits anyone
  while_running job test -e ready
  ip -n a link set rail0 down
  ip -n a link set rail1 down
  touch go
  await job failure
  expect_text job.err '^bml: warning: .*bml_peer_timeout.*rail0.*rail1'
  expect_no_text job.err 'Segmentation fault'
}

case_floating_point_traps_on_three_rails() {
  use_provider openmpi
  build habits -lm -DTRAPS
  across_hosts 1
  export BML_MCA_btl_tcp_if_include=rail0,rail1,rail2
  habit exchange 4
  expect_traffic job.err 'map(select(.sent > 0).rail) | unique | length == 3'
}

case_much_thread_local_data() {
  use_provider openmpi
  build habits -lm -DTLS=3276800
  across_hosts 1
  habit exchange 20
  expect_carried job.err 2 $((4 << 20)) tcp
  # Here it is bml's thread that receives.
  habit late_receiver 3000 1
}

case_habits() {
  use_provider openmpi
  across_hosts 1
  check_habits tcp exit_handler destructor
}

TIME_LIMITS[a_backlog_waits_behind_a_barrier]=60
case_a_backlog_waits_behind_a_barrier() {
  use_provider openmpi
  build habits -lm
  habit backlog 1500 8192
  expect_traffic job.err 'map(select(.transport == "sm").received) | max >= 1500 * 8192'
  expect_quiet job.err
  habit backlog 300000 8
  expect_traffic job.err 'map(select(.transport == "sm").received) | max >= 300000 * 8'
  expect_quiet job.err
}

run_cases "$@"
