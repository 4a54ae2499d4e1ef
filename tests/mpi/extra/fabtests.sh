#!/usr/bin/env bash
# libfabric's fabtests for RDM endpoints, unmodified, with the server on host a and the client on b.
# The head of tests/suites.sh says how to pick tests and a provider. TEST='fi_rdm -U' runs any one command.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../../lib.sh"
# shellcheck source=tests/suites.sh
source "$TESTS/suites.sh"
TIME_LIMIT=3600

# listed ARRAY: the commands in that list of runfabtests.sh, but for other kinds of endpoint.
listed() {
  sed -n "/^$1=(/,/^)/s/^\t\"\(.*\)\"$/\1/p" "$FABTESTS/fabtests/scripts/runfabtests.sh" |
    grep -Ev -- '-e (msg|dgram)|^fi_(msg|dgram|cm_data|multinode_coll)'
}

is_ready() { [[ -n $(on a ss -Htln '( sport 9228 or sport 3000 or sport 8228 or sport 9248 )') ]]; }

# start NAME HOST COMMAND...
start() { spawn "$1" --on "$2" timeout -k 2 "$DEADLINE" "$FABTESTS/bin/$3" "${@:4}"; }

# until_ready: the server listens, or has ended. Some tell no port of theirs, and get two seconds.
until_ready() {
  local tries
  for ((tries = 0; tries < 40; tries++)); do
    ! is_ready && kill -0 "${PID[server]}" 2>/dev/null || return 0
    sleep 0.05
  done
}

attempt() {
  local words name status statuses=() names=(server) net=198.18.0
  [[ $FI_PROVIDER == bml ]] || net=198.18.2
  local test=${1//SERVER_ADDR/$net.1}
  read -ra words <<<"${test//GOOD_ADDR/$net.1} -p $FI_PROVIDER"
  # The tests' own sockets stay on rail2.
  if [[ ${words[0]} =~ ^fi_((getinfo|av|dom|eq|cq|mr|cntr|setopt|resmgmt)_test|loopback)$ ]]; then
    start server a "${words[@]}"
  elif [[ ${words[0]} == fi_multinode ]]; then
    names=(client third server)
    start server a "${words[@]}" -n 3 -s 198.18.2.1
    until_ready
    start client b "${words[@]}" -n 3 -s 198.18.2.1
    start third b "${words[@]}" -n 3 -s 198.18.2.1
  else
    names=(client server)
    start server a "${words[@]}" -O 198.18.2.1 -s $net.1
    until_ready
    start client b "${words[@]}" -O 198.18.2.1 -s $net.2 $net.1
  fi
  for name in "${names[@]}"; do
    status=0
    wait "${PID[$name]}" || status=$?
    # A server whose client has failed would wait out the deadline.
    ((status == 0)) || timeout 1 tail --pid "${PID[server]}" -s 0.05 -f /dev/null || kill "${PID[server]}"
    ((status == 0)) || statuses+=("$name $(describe $status)")
    cat "$name.out" "$name.err" >>test.log
    rm "$name.out" "$name.err"
  done
  [[ ${#statuses[@]} != 0 || $FI_PROVIDER != bml || ${#names[@]} == 1 || $(tcp_bytes test.log) != 0 ]] ||
    statuses=("bml reported no bytes between the hosts")
  ((${#statuses[@]} == 0)) || echo "${statuses[*]}"
  ((${#statuses[@]} == 0))
}

describe() {
  case $1 in
    38) echo "got FI_ENOSYS" ;;
    61) echo "got FI_ENODATA" ;;
    124) echo "ran out of time" ;;
    *) echo "ended with status $1" ;;
  esac
}

prepare() {
  [[ -d $FABTESTS ]] || skip "fabtests could not be built; it needs Debian's apt and micromamba"
  use_provider openmpi
  two_mpi_hosts
}

case_fabtests() {
  prepare
  if [[ -n ${TEST:-} ]]; then
    echo "$TEST" >list
    ONLY=.
  else
    { listed unit_tests && listed functional_tests && listed short_tests && listed multinode_tests; } >list
    # runfabtests.sh has no line for these.
    printf '%s\n' 'fi_rma_pingpong -e rdm -I 5 -o '{write,writedata} 'fi_rdm_bw -I 5 -v' \
      'fi_rma_bw -e rdm -I 5 -v -o '{write,read} 'fi_rdm_tagged_pingpong -I 5 -c '{sread,fd} \
      'fi_rdm_cntr_pingpong -I 5 -c sread' fi_loopback fi_unmap_mem fi_rdm_multi_domain >>list
    leave_out list '^fi_av_test' 'it needs socket addresses, which have no room for an endpoint'\''s secret'
  fi
  run_suite list fi_rdm
}

if [[ ${1:-} != --inside ]]; then
  fetch_runtimes
  fetch_fabtests
fi
run_cases "$@"
