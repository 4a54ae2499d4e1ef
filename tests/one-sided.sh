# shellcheck shell=bash
# Watches the `one-sided` program, whose rank 0 is the target. Source it after lib.sh.

# shellcheck disable=SC2034
ONE_SIDED=$BML_BIN/one-sided

# look RANK RAIL: sets the caller's `rounds`, `bytes` and `state`, from a report whose keys are sorted.
# jq is too slow to start in the guest.
look() {
  local report='' pattern="\"$2\":\{\"bytes\":([0-9]+),[^}]*\"state\":\"(\w+)\".*\"rounds\":([0-9]+)"
  kill -0 "${PID[rank$1]}" 2>/dev/null || fail "rank $1 ended while $2 was watched"
  [[ ! -e rank$1.json ]] || read -r report <"rank$1.json" || true
  rounds=0 bytes=0 state=unknown
  [[ ! $report =~ $pattern ]] || bytes=${BASH_REMATCH[1]} state=${BASH_REMATCH[2]} rounds=${BASH_REMATCH[3]}
}

# until_rail active|inactive RAIL RANK...
until_rail() {
  local rank rounds bytes state
  for rank in "${@:3}"; do
    until look "$rank" "$2" && [[ $1:$state == active:active || ($1 == inactive && $state != active) ]]; do
      sleep 0.1
    done
  done
}

# until_carried RAIL RANK...: the rail is active for each, and carries bytes while a round of each
# size goes by.
until_carried() {
  local rank rounds bytes state least_rounds=() least_bytes=()
  until_rail active "$@"
  for rank in "${@:2}"; do
    look "$rank" "$1"
    least_rounds[rank]=$((rounds + 4)) least_bytes[rank]=$((bytes + 100000))
  done
  for rank in "${@:2}"; do
    until look "$rank" "$1" && ((rounds >= least_rounds[rank] && bytes >= least_bytes[rank])); do
      sleep 0.1
    done
  done
}

# expect_job JQ_CONDITION: of the array of all reports. A target that ended well has checked each
# ticket, sum and slot, and this shows that there was something to check.
expect_job() {
  cat rank?.json >job.out
  expect_json job.out --slurp "def origins: .[1:][];
    def moved(\$from; \$to): all(origins; any(.events[]; [.kind, .from, .to] == [\"failover\", \$from, \$to]));
    all(origins; .rounds > 0) and ([origins | .rounds] | add) == .[0].guarded
    and .[0].own_tickets > 0 and .[0].counter > .[0].own_tickets and ($1)"
}

# finish_one_sided JQ_CONDITION: the origins must also have contended for the lock.
finish_one_sided() {
  touch stop
  wait_job 0
  expect_job "any(origins; .contended > 0) and ($1)"
}
