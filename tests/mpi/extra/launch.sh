#!/usr/bin/env bash
# The rest of ../launch.sh and ../require.sh: the other faults, Intel MPI, real ssh, and mpi4py.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../../lib.sh"
# shellcheck source=tests/faults.sh
source "$TESTS/faults.sh"
# shellcheck source=tests/provider.sh
source "$TESTS/provider.sh"
# shellcheck source=tests/runtimes.sh
source "$TESTS/runtimes.sh"
# shellcheck source=tests/mpi-launch.sh
source "$TESTS/mpi-launch.sh"

PYTHON=${PYTHON:-/usr/bin/python3}
OPENSSH=$RUNTIMES/openssh

launchers_rail_dies() {
  bare_hosts
  follow_the_remedy
  plain_launch "$1"
  survive_the_launchers_rail "$2"
}

case_open_mpi_4_drop() { launchers_rail_dies open_mpi_4 drop; }
case_open_mpi_5_down() { launchers_rail_dies open_mpi_5 down; }
case_mpich_4_drop() { launchers_rail_dies mpich_4 drop; }
case_mpich_drop() { launchers_rail_dies mpich drop; }
case_intel_down() { launchers_rail_dies intel down; }
case_intel_drop() { launchers_rail_dies intel drop; }

# What the other cases would do without the preloaded library.
case_without_it_the_job_hangs() {
  bare_hosts
  follow_the_remedy
  plain_launch open_mpi_4
  build ping-pong
  spawn job LD_PRELOAD= "${LAUNCH[@]}" -n 2 ./ping-pong
  play_rounds 2
  break_rail down 0
  play_rounds 4
  touch stop
  sleep 10
  kill -0 "${PID[job]}" || fail "the job ended"
}

# start_sshd [WRAPPER...]: on host b, with keys and accounts of this case's own. Sets AGENT.
start_sshd() {
  [[ -x $OPENSSH/bin/sshd ]] || skip "$OPENSSH holds no sshd; install micromamba"
  "$OPENSSH/bin/ssh-keygen" -qt ed25519 -N '' -f key
  printf 'root:*:0:0::%s:/bin/sh\nsshd:*:99:99::/run:/bin/false\n' "$PWD" >passwd
  mount --bind passwd /etc/passwd
  # It wants an empty folder in /var.
  mount -t tmpfs -o mode=755 var /var
  mkdir /var/empty
  spawn sshd --on b "$@" "$OPENSSH/bin/sshd" -De -f /dev/null -h "$PWD/key" -o StrictModes=no \
    -o "AuthorizedKeysFile=$PWD/key.pub" -o PidFile=none
  while_running sshd grep -q listening sshd.err
  AGENT=$PWD/remote
  printf '#!/bin/sh\nexec "%s" -qF /dev/null -i "%s" -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null "$@"\n' \
    "$OPENSSH/bin/ssh" "$PWD/key" >"$AGENT"
  chmod +x "$AGENT"
}

over_plain_ssh() {
  bare_hosts
  follow_the_remedy
  start_sshd
  plain_launch "$1"
  survive_the_launchers_rail down
}

case_open_mpi_4_over_ssh() { over_plain_ssh open_mpi_4; }
case_open_mpi_5_over_ssh() { over_plain_ssh open_mpi_5; }

# Hydra waits for its ssh to end, so that connection must live too.
over_multipath_ssh() {
  need mptcpize
  bare_hosts
  follow_the_remedy
  start_sshd mptcpize run
  on b "$BML" env mpich >/dev/null 2>advice.err
  expect_no_text advice.err .
  plain_launch "$1"
  survive_the_launchers_rail down 2
}

case_mpich_over_ssh() { over_multipath_ssh mpich; }
case_intel_over_ssh() { over_multipath_ssh intel; }

case_a_plain_sshd_is_named() {
  bare_hosts
  follow_the_remedy
  start_sshd
  on b "$BML" env mpich >/dev/null 2>advice.err
  expect_text advice.err '^bml: warning: sshd does not use MPTCP'
}

case_mpich_4_windows() {
  mpich "$MPICH4" 2
  check_threaded_windows
}

case_intel_windows() {
  intel 2
  check_threaded_windows
  check_dynamic_window
}

case_intel_is_held_to_bml() {
  bare_hosts
  export I_MPI_OFI_PROVIDER=psm3
  plain_launch intel
  require_bml intelmpi
  build ping-pong
  touch stop
  run job "${LAUNCH[@]}" -n 2 ./ping-pong
  expect_carried job.err 2 $((256 << 10)) tcp
  expect_refusal 'FI_PROVIDER is "tcp"' FI_PROVIDER=tcp I_MPI_OFI_PROVIDER=tcp "${LAUNCH[@]}" -n 2 ./ping-pong
  expect_refusal 'libfabric|libbml-fi' I_MPI_FABRICS=shm "$INTEL_MPI/bin/mpiexec" -n 2 ./ping-pong
}

# Python loads MPI late and privately, which --require must see through.
case_mpi4py_futures() {
  "$PYTHON" -c 'import mpi4py' || skip "mpi4py is missing; \`make test-mpi\` installs it"
  bare_hosts
  plain_launch open_mpi_4
  require_bml openmpi
  cat >powers.py <<'END'
from mpi4py.futures import MPIPoolExecutor
if __name__ == "__main__":
    with MPIPoolExecutor() as pool:
        print(sum(pool.map(pow, [2] * 10, range(10))))
END
  run job "${LAUNCH[@]}" -n 2 "$PYTHON" -m mpi4py.futures powers.py
  expect_text job.out '^1023$'
  expect_carried job.err 2 100 tcp
  expect_refusal 'pml/cm' "${LAUNCH[@]}" --mca pml ob1 --mca btl self,tcp -n 2 "$PYTHON" -m mpi4py.futures powers.py
}

if [[ ${1:-} != --inside ]]; then
  fetch_runtimes
  fetch_intel
  [[ -x $OPENSSH/bin/sshd ]] || fetch "$OPENSSH" openssh
fi
run_cases "$@"
