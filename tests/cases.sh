# shellcheck shell=bash
# How lib.sh runs the cases of a scenario file: isolation, time limits and verdicts.

in_guest() { [[ -n ${RDMA_DRIVER:-} && -e /run/job/command ]]; }

# run_cases [NAME...]: runs the named `case_*` functions, or all of them in the file's order.
run_cases() {
  if [[ ${1:-} == --inside ]]; then
    enter_case "$2"
    exit
  fi
  if [[ $SCENARIO == "$TESTS"/guest/* ]] && ! in_guest; then
    exec "$TESTS/run" "$SCENARIO" "$@"
  fi

  local names=("$@") name status=0
  ((${#names[@]})) || mapfile -t names < <(sed -nE 's/^case_(\w+) *\(\).*/\1/p' "$SCENARIO")
  # The caller's own job and settings must not leak in. Each case runs the file's exports again.
  unset "${!BML_MCA_@}" "${!OMPI_@}" "${!PMIX_@}" "${!PMI_@}" "${!SLURM_@}" \
    BML_RANK BML_SIZE BML_ROOT BML_JOB_KEY
  choose_isolation
  for name in "${names[@]}"; do
    supervise_case "${name#case_}" || status=1
  done
  return $status
}

choose_isolation() {
  isolate=(unshare --mount --uts --pid --mount-proc --kill-child)
  export ISOLATED=true
  in_guest && return
  isolate+=(--net)
  ((EUID == 0)) || isolate+=(--map-root-user)
  "${isolate[@]}" mount -t tmpfs run /run 2>/dev/null || isolate=() ISOLATED=false
}

supervise_case() {
  local name=$1 limit=${TIME_LIMITS[$1]:-$TIME_LIMIT} start=$SECONDS status=0 leader timer
  local label=${SCENARIO#"$TESTS"/}
  label="${label%.sh}${RDMA_DRIVER:+[$RDMA_DRIVER]} $name"
  CASE_DIR=$(mktemp -d -t bml-case.XXXXXX)
  export CASE_DIR

  # `timeout` leads a process group, which holds the case even where there is no namespace.
  # It ends the case only if the timer is gone.
  timeout --signal KILL $((limit + 30)) "${isolate[@]}" bash "$SCENARIO" --inside "$name" \
    </dev/null >"$CASE_DIR/.log" 2>&1 &
  leader=$!
  end_when_late "$limit" $leader </dev/null >"$CASE_DIR/.late" 2>&1 &
  timer=$!
  disown $timer
  trap 'kill -KILL -- "-$leader" $timer 2>/dev/null || true; rm -rf "$CASE_DIR"; exit 130' INT TERM HUP
  wait $leader 2>/dev/null || status=$?
  kill -KILL -- "-$leader" $timer 2>/dev/null || true
  [[ ! -s $CASE_DIR/.late ]] || status=1
  trap - INT TERM HUP

  local seconds=$((SECONDS - start))
  if ((status == 0)); then
    echo "PASS $label (${seconds}s)"
    [[ -z ${VERBOSE:-} ]] || show_output
  elif [[ $status == "$SKIPPED" && -e $CASE_DIR/.skip ]]; then
    cannot_run "$label" "$(<"$CASE_DIR/.skip")" && status=0
  else
    echo "FAIL $label (${seconds}s)"
    show_output
  fi
  rm -rf "$CASE_DIR"
  ((status == 0))
}

# end_when_late SECONDS LEADER: a rare hang can be explained only if it says what was still running.
end_when_late() {
  local found=$2 all=$2
  # Unlike `sleep`, this leaves no process behind when the timer is killed.
  read -rt "$1" <> <(:) || true
  echo "failed: out of time after $1s, with these processes:"
  while found=$(pgrep -d, -P "$found"); do all+=,$found; done
  ps -ww --forest -o stat,etimes,times,wchan:20,args -p "$all" | cut -c 1-240 || true
  kill -KILL -- "-$2"
}

# cannot_run LABEL REASON
cannot_run() {
  if [[ ${CI:-} == true ]]; then
    echo "FAIL $1: cannot run, and CI=true: $2"
    return 1
  fi
  echo "SKIP $1: *** NOT TESTED *** $2"
}

show_output() {
  local file shown=0
  head -n 80 "$CASE_DIR/.late" | awk '{ print "    " $0 }'
  for file in "$CASE_DIR"/.log "$CASE_DIR"/*.{err,out}; do
    [[ -s $file ]] || continue
    ((shown++ < 16)) || break
    echo "    --- ${file##*/}"
    tail -n 40 "$file" | cut -c 1-2000 | awk '{ print "    " $0 }'
  done
}

enter_case() {
  declare -F "case_$1" >/dev/null || fail "there is no case named $1"
  cd "$CASE_DIR" || exit
  export XDG_CONFIG_HOME=$CASE_DIR/.config TMPDIR=$CASE_DIR RUST_LIB_BACKTRACE=0
  # shellcheck disable=SC2034 # for start_rank
  JOB_KEY=key-$SRANDOM$SRANDOM JOB_ROOT=127.0.0.1:$((20000 + RANDOM % 10000))
  [[ $ISOLATED == false ]] || furnish_namespaces

  # In a subshell, since the first process of a namespace ignores signals and must reap orphans.
  (
    set -E
    trap 'echo "failed: ${BASH_SOURCE[0]##*/}:$LINENO: $BASH_COMMAND" >&2' ERR
    "case_$1"
  )
}

furnish_namespaces() {
  if in_guest; then
    reset_guest_devices
    mkdir -p /run/netns
    mount -t tmpfs netns /run/netns
  else
    mount -t tmpfs run /run
    mount -t sysfs sys /sys
    ip link set lo up
  fi
  hostname testhost
  printf '127.0.0.1 localhost testhost\n::1 localhost\n' >.hosts
  mount --bind .hosts /etc/hosts
}

reset_guest_devices() {
  local path
  for path in /sys/class/infiniband/*; do
    [[ ! -e $path ]] || rdma link delete "${path##*/}"
  done
  for path in /sys/class/net/*; do
    [[ ! -e $path/ifindex || $path == */lo ]] || ip link delete "${path##*/}"
  done
  nft flush ruleset
  rdma_device 0
}
