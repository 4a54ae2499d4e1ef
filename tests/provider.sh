# shellcheck shell=bash
# Runs libfabric and MPI programs on the provider, and reads what bml says that it carried.
# Source it after lib.sh.

MPICC=(mpicc.openmpi)
LAUNCH=(mpirun.openmpi --oversubscribe --bind-to none)

# use_provider RUNTIME: what a user types, and a report at close.
use_provider() {
  need_namespaces
  need "$BML" jq
  [[ -e $BML_BIN/libbml-fi.so ]] || skip "libbml-fi.so is missing; \`make test\` builds it"
  local exports
  exports=$("$BML" env "$1")
  eval "$exports"
  export BML_MCA_bml_show_traffic=true OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
}

# For the checks that need a sender to be left holding messages, which their receiver will not store.
limit_backlog() { export BML_MCA_bml_unexpected_limit=8M; }

# build NAME [LIBRARY...]: compiles tests/mpi/NAME.c to ./NAME.
build() {
  need "${MPICC[0]}"
  "${MPICC[@]}" -O1 -Wall -Wextra -Werror -pthread -o "$1" "$TESTS/mpi/$1.c" "${@:2}"
}

# A stand-in for ssh, which like ssh passes on none of the caller's environment.
write_agent() {
  cat >agent <<EOF
#!/bin/sh
while [ "\${1#-}" != "\$1" ]; do shift; done
host=\$1
shift
exec "$TESTS/on-host" "\$host" env -i PATH="$PATH" HOME="$PWD" TMPDIR="$PWD" sh -c "\$*"
EOF
  chmod +x agent
}

# two_mpi_hosts: hosts a and b. bml has rail0 and rail1, and rail2 is left for the launcher.
two_mpi_hosts() {
  two_hosts 3
  # Open MPI names its segments after the host, and other cases have hosts of the same names.
  mount -t tmpfs shm /dev/shm
  write_agent
  export BML_MCA_btl_tcp_if_include=rail0,rail1
  LAUNCH=("$TESTS/on-host" a "${LAUNCH[@]}")
}

# across_hosts RANKS_EACH: the same for Open MPI 4, which must be told to pass our parameters on.
across_hosts() {
  local name
  two_mpi_hosts
  LAUNCH+=(--host "a:$1,b:$1" --mca plm_rsh_agent "$PWD/agent" --mca oob_tcp_if_include rail2)
  for name in "${!BML_MCA_@}"; do LAUNCH+=(-x "$name"); done
}

# traffic FILE: bml_show_traffic's lines about rails, as a JSON array.
traffic() {
  jq -Rn '[inputs | capture("bml: traffic: (rank|process) (?<rank>\\d+) on \\S+ \\(endpoint (?<id>\\w+)\\) "
      + "with peer \\d+ \\(endpoint (?<peer>\\w+)\\): "
      + "(?<rail>(?<transport>\\w+):\\S+) sent (?<sent>\\d+) bytes, received (?<received>\\d+)$")
    | (.rank, .sent, .received) |= tonumber]
    | (map({(.id): .rank}) | add) as $ranks | map(.peer = $ranks[.peer])' "$1"
}

# expect_traffic FILE JQ_CONDITION
expect_traffic() {
  traffic "$1" >"$1.json"
  expect_json "$1.json" "$2"
}

# expect_carried FILE RANKS BYTES TRANSPORT...: each rank both sent and received that many bytes
# through bml, over just these transports, in alphabetical order.
expect_carried() {
  expect_traffic "$1" "group_by(.rank) | length == $2 and all(
    (map(.sent) | add) >= $3 and (map(.received) | add) >= $3
    and (map(.transport) | unique | join(\" \")) == \"${*:4}\")"
}

# expect_quiet FILE: nothing but the report. A stalled machine can cause a harmless failover.
expect_quiet() {
  ! grep -Ev '^bml: (traffic: |warning: .* failed \()' "$1" || fail "$1 has more than the report"
}

# while_running NAME COMMAND...: waits until the command succeeds, and fails if NAME ends first.
while_running() {
  until "${@:2}"; do
    kill -0 "${PID[$1]}" 2>/dev/null || fail "$1 ended before: ${*:2}"
    sleep 0.05
  done
}

# play_rounds N: waits for that many more rounds of tests/mpi/ping-pong.c, spawned as "job".
play_rounds() {
  while_running job test -s rounds
  while_running job has_rounds $(($(stat -c %s rounds) + $1))
}
has_rounds() { (($(stat -c %s rounds) >= $1)); }

end_ping_pong() {
  touch stop
  await job
  expect_text job.out 'rounds, all correct'
}

# rail_bytes RAIL: what host a has sent and received on it, as the kernel counts.
rail_bytes() { ip -n a -s -j link show "rail$1" | jq -e '.[0].stats64 | .rx.bytes + .tx.bytes'; }

# survive_a_cut RANKS TRANSPORT...: rail0 dies under tests/mpi/ping-pong.c, and rail1 carries on.
survive_a_cut() {
  local before
  build ping-pong
  spawn job "${LAUNCH[@]}" -n "$1" ./ping-pong
  play_rounds 5
  ip -n a link set rail0 down
  before=$(rail_bytes 1)
  play_rounds 6
  end_ping_pong
  expect_text job.err 'tcp:rail0 failed \(.+\); traffic moved to tcp:rail1'
  expect_text job.err 'warning: rank [0-9]+ on [ab] to rank [0-9]+ on [ab]: tcp:rail0 failed .*far end is 198\.18\.0\.[12]'
  # A round has 256 KiB each way, and at least four began after the cut.
  (($(rail_bytes 1) - before >= 2 << 20)) || fail "rail1 did not carry the rounds after the cut"
  expect_traffic job.err 'map(select(.transport == "tcp" and .sent > 0).rail) | unique == ["tcp:rail0", "tcp:rail1"]'
  expect_carried job.err "$1" $((($1 - 1) * 10 << 18)) "${@:2}"
}

# habit NAME [ARGUMENT...]: that part of tests/mpi/habits.c, once built, ends well on two ranks.
habit() {
  run job "${LAUNCH[@]}" -n 2 ./habits "$@"
  expect_count 2 job.out '^done$'
}

# check_habits TRANSPORT [HABIT...]: the ways in which ordinary programs end, and these too.
# Only Open MPI can be given exit_handler and destructor: under MPICH, a rank that finalizes that
# late is sometimes cut short, over libfabric's `tcp` too.
check_habits() {
  local name start
  build habits -lm
  for name in open_receive closed_streams child "${@:2}"; do
    habit "$name"
    expect_carried job.err 2 1 "$1"
    expect_quiet job.err
  done
  limit_backlog
  start=$SECONDS
  run_expecting failure job "${LAUNCH[@]}" -n 2 ./habits give_up
  expect_text job.out '^giving up$'
  ((SECONDS - start < 60)) || fail "MPI_Abort waited for a peer"
  expect_no_text job.err 'check that link|failovers [1-9]'
}

# check_semantics TRANSPORT...: tests/mpi/semantics.c on four ranks.
check_semantics() {
  build semantics
  run job "${LAUNCH[@]}" -n 4 ./semantics
  expect_count 11 job.out '^ok '
  expect_carried job.err 4 $((32 << 20)) "$@"
}
