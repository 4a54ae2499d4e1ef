#!/usr/bin/env bash
# What `bml env` does for the launcher: its own connections, and the variables that it passes on.
# Also that those variables put windows on bml.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"
# shellcheck source=tests/faults.sh
source "$TESTS/faults.sh"
# shellcheck source=tests/provider.sh
source "$TESTS/provider.sh"
# shellcheck source=tests/runtimes.sh
source "$TESTS/runtimes.sh"
# shellcheck source=tests/mpi-launch.sh
source "$TESTS/mpi-launch.sh"

launchers_rail_dies() {
  bare_hosts
  follow_the_remedy
  plain_launch "$1"
  survive_the_launchers_rail "$2"
}

case_open_mpi_4_outlives_its_launchers_rail() { launchers_rail_dies open_mpi_4 down; }
case_open_mpi_5_outlives_its_launchers_rail() { launchers_rail_dies open_mpi_5 drop; }
case_mpich_outlives_its_launchers_rail() { launchers_rail_dies mpich down; }

case_a_host_without_mptcp_is_told_and_still_launches() {
  bare_hosts
  [[ -e /proc/sys/net/mptcp/enabled ]] || skip "this kernel lacks MPTCP"
  on a sysctl -qw net.mptcp.enabled=0
  run advice --on a "$BML" env mpich
  expect_text advice.err '^  sysctl -w net.mptcp.enabled=1$'
  plain_launch mpich
  build ping-pong
  touch stop
  run job "${LAUNCH[@]}" -n 2 ./ping-pong
  expect_carried job.err 2 $((256 << 10)) tcp

  ip -n a link set rail1 down
  run advice --on a "$BML" env mpich
  expect_text advice.err "not protected.*rail0 is this host's only network"
  run advice --on a "$BML" env --no-preload openmpi
  expect_text advice.err 'not protected.*only with -x: --no-preload'
  expect_no_text advice.out libbml_preload
}

# expect_everywhere NAME=VALUE OPTION...: under these options both ranks have it, and bml's own.
expect_everywhere() {
  local name
  run job "${LAUNCH[@]}" "${@:2}" -n 2 env
  for name in "$1" FI_PROVIDER=bml "FI_PROVIDER_PATH=$FI_PROVIDER_PATH" "BML_MCA_late=$BML_MCA_late"; do
    [[ $(grep -Fxc -- "$name" job.out) == 2 ]] || fail "$name did not reach both ranks"
  done
}

variables_reach_every_host() {
  bare_hosts
  plain_launch "$1"
  export BML_MCA_late="it's \"\$(touch ran)\"; a=b!"
  expect_everywhere FOO=1 --mca mca_base_env_list FOO=1
  expect_everywhere FOO=2 -x FOO=2
  OMPI_MCA_mca_base_env_list=FOO=3 expect_everywhere FOO=3
  [[ ! -e ran ]] || fail "a value was run as a command"
}

case_open_mpi_4_passes_variables_on() {
  variables_reach_every_host open_mpi_4
  echo '-x FOO=4' >tuning
  expect_everywhere FOO=4 --tune tuning
  expect_everywhere FOO=5 --launch-agent 'cd / && env FOO=5 orted' -x FOO=5

  # A user who replaces LD_PRELOAD still gets the provider.
  run job LD_PRELOAD= "${LAUNCH[@]}" -n 2 env
  expect_count 2 job.out '^FI_PROVIDER=bml$'
}

case_open_mpi_5_passes_variables_on() {
  variables_reach_every_host open_mpi_5
  expect_no_text job.out '^LD_PRELOAD='
}

case_open_mpi_4_windows() {
  use_provider openmpi
  build dynamic-window
  run one_host "${LAUNCH[@]}" -n 2 ./dynamic-window
  across_hosts 2
  check_threaded_windows
  check_dynamic_window
}

case_open_mpi_5_windows() {
  open_mpi_5 2
  check_threaded_windows
}

case_mpich_windows() {
  mpich "$MPICH" 2
  check_threaded_windows
}

case_other_programs_are_left_alone() {
  need readelf cc
  export LD_PRELOAD=libm.so.6
  use_provider openmpi
  use_provider mpich
  [[ $LD_PRELOAD == "libm.so.6:$BML_BIN/libbml_preload.so" ]] || fail "LD_PRELOAD is $LD_PRELOAD"
  readelf -d "$BML_BIN"/libbml_{preload,require}.so | grep NEEDED >needed
  ! grep -Ev 'lib(c|dl|pthread)\.so|ld-linux' needed || fail "it brings more than the C library"

  cc -fsanitize=address -o protocol -x c - <<'END'
#include <netinet/in.h>
int main(void) {
    int protocol = 0;
    getsockopt(socket(AF_INET, SOCK_STREAM, 0), SOL_SOCKET, SO_PROTOCOL, &protocol, &(socklen_t){sizeof protocol});
    return protocol != IPPROTO_TCP;
}
END
  export ASAN_OPTIONS=detect_leaks=0
  run alone ./protocol
  expect_no_text alone.err .
  run rank LD_PRELOAD="$BML_BIN/libbml_preload.so" "${LAUNCH[@]}" -n 1 ./protocol
}

[[ ${1:-} == --inside ]] || fetch_runtimes
run_cases "$@"
