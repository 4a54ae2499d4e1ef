# shellcheck shell=bash
# Asks a case's own jobs how they are. Source it after lib.sh.

# Far more than a loaded machine needs. No case waits for it to pass.
STATUS=("$BML" status --timeout 600)

# status_on HOST OPTION...: HOST is "-" for the case's own.
status_on() {
  need_namespaces
  if [[ $1 == - ]]; then "${STATUS[@]}" "${@:2}"; else on "$1" "${STATUS[@]}" "${@:2}"; fi
}

# shows HOST JQ_CONDITION: the condition may use `rank(N)`. The report is left in status.json.
shows() {
  status_on "$1" --json >status.json || fail "bml status failed"
  [[ $(strict_jq status.json "def rank(\$n): .jobs[].processes[] | select(.rank == \$n); $2" 2>&1) == true ]]
}

until_shown() { until shows "$@"; do sleep 0.2; done; }
expect_shown() { shows "$@" || fail "the status does not satisfy: $2"$'\n'"$(<status.json)"; }

# expect_blamed HOST OTHER RAIL: waits until that rail is degraded at HOST, and checks that no other is.
expect_blamed() {
  until_shown "$1" "[.degraded[].module] | unique == [\"tcp:rail$3\"]"
  expect_json status.json "all(.degraded[]; [.host, .peers[]] | sort == ([\"$1\", \"$2\"] | sort))"
}
