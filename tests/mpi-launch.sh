# shellcheck shell=bash
# Starts MPI jobs as a user does: `bml env`, and a launcher that is told only the hosts and how to
# reach them. Source it after runtimes.sh.

# bare_hosts: hosts a and b with two rails and no other network.
bare_hosts() {
  two_hosts 2
  mount -t tmpfs shm /dev/shm
  write_agent
}

# plain_launch RUNTIME: one rank on each host, with open_mpi_4, open_mpi_5, mpich_4, mpich or intel.
plain_launch() {
  case $1 in
    open_mpi_4) use_provider openmpi; LAUNCH+=(--host 'a,b' --mca plm_rsh_agent "${AGENT:-$PWD/agent}") ;;
    open_mpi_5) open_mpi_5; LAUNCH+=(--host 'a,b' --prtemca plm_ssh_agent "${AGENT:-$PWD/agent}") ;;
    mpich_4) mpich "$MPICH4"; LAUNCH+=(-hosts 'a,b' -launcher ssh -launcher-exec "${AGENT:-$PWD/agent}") ;;
    mpich) mpich "$MPICH"; LAUNCH+=(-hosts 'a,b' -launcher ssh -launcher-exec "${AGENT:-$PWD/agent}") ;;
    intel) intel; LAUNCH+=(-hosts 'a,b' -ppn 1 -bootstrap rsh -bootstrap-exec "${AGENT:-$PWD/agent}") ;;
  esac
  LAUNCH=("$TESTS/on-host" a "${LAUNCH[@]}")
}

# follow_the_remedy: on each host, runs the commands that `bml env` gives, after which it is quiet.
follow_the_remedy() {
  local host
  need ss nft
  [[ -e /proc/sys/net/mptcp/enabled ]] || skip "this kernel lacks MPTCP"
  for host in a b; do
    on $host "$BML" env openmpi >/dev/null 2>before.err
    expect_text before.err "^bml: warning: the launcher's own connections are not protected"
    grep '^  ' before.err | on $host sh -e
    on $host "$BML" env openmpi >/dev/null 2>after.err
    expect_no_text after.err .
  done
}

# subflows RAIL: the established MPTCP subflows from host b to host a on that rail.
subflows() { on b ss -HOtni state established dst "198.18.$1.1" | grep -c 'tcp-ulp-mptcp' || true; }
has_subflows() { (($(subflows "$1") >= $2)); }

# survive_the_launchers_rail FAULT [CONNECTIONS]: the launcher has that many between the hosts, all
# begun on rail0, which dies under tests/mpi/ping-pong.c. Host b's report must still arrive.
survive_the_launchers_rail() {
  local before
  build ping-pong
  spawn job "${LAUNCH[@]}" -n 2 ./ping-pong
  play_rounds 2
  while_running job has_subflows 1 "${2:-1}"
  on b ss -HMnp state established dst 198.18.0.1 >multipath.out
  expect_count "${2:-1}" multipath.out '"(orted|prted|hydra_pmi_proxy|sshd[a-z-]*)"'
  on a ss -HMnpa >>multipath.out
  on b ss -HMnpa >>multipath.out
  # Hydra lets ranks inherit its own sockets.
  ! grep -v hydra_ multipath.out | grep ping-pong || fail "a rank opened an MPTCP socket"
  break_rail "$1" 0
  before=$(rail_bytes 1)
  while_running job grep -q '^bml: warning: .*tcp:rail0' job.err
  play_rounds 4
  end_ping_pong
  # A round has 256 KiB each way, and at least two began after the fault.
  (($(rail_bytes 1) - before >= 1 << 20)) || fail "rail1 did not carry the rounds after the fault"
  expect_carried job.err 2 $((6 << 18)) tcp
}

# check_threaded_windows: tests/mpi/threaded-windows.c, with two ranks on each host.
check_threaded_windows() {
  build threaded-windows
  run job "${LAUNCH[@]}" -n 4 ./threaded-windows
  expect_text job.out '^all correct$'
  expect_traffic job.err 'map(select(.transport == "tcp")) | group_by(.rank)
    | length == 4 and all((map(.sent) | add) >= 2 * 8 * 262144)'
}

check_dynamic_window() {
  build dynamic-window
  run job "${LAUNCH[@]}" -n 4 ./dynamic-window
  expect_text job.out '^all correct$'
  expect_traffic job.err 'map(select(.transport == "tcp")) | group_by(.rank)
    | length == 4 and all((map(.sent) | add) >= 262144)'
}

# require_bml RUNTIME
require_bml() {
  local exports
  exports=$("$BML" env --require "$1")
  eval "$exports"
}

# expect_refusal REGEX COMMAND...: the job fails for that reason, before ping-pong.c has played.
expect_refusal() {
  rm -f rounds
  run_expecting failure job "${@:2}"
  expect_text job.err "^bml: error: bml is required, but is not carrying this job on \w+: .*$1"
  [[ ! -s rounds ]] || fail "the job ran"
}
