# shellcheck shell=bash
# Drains the rails of hosts a and b under the `stream` program. Source it after faults.sh.

# drain HOST MODULE..., undrain HOST MODULE...: the command succeeds. A loaded machine gets its time.
drain() { run drain --on "$1" "$BML" drain --timeout 60 "${@:2}"; }
undrain() { run undrain --on "$1" "$BML" undrain --timeout 60 "${@:2}"; }

# until_state RAIL STATE: every rank's report says so.
until_state() {
  local rank
  for ((rank = 0; rank < JOB_SIZE; rank++)); do until_rank $rank ".rails[\"$1\"].state == \"$2\""; done
}

# carried_without IDLE_RAIL RAIL [BYTES]: that much arrives over the second, and nothing over the first.
carried_without() {
  local before
  until_state "$1" drained
  # A report that was begun before the command returned may lack the last bytes.
  until_grown 1 .at 0.001
  until_grown 1 .at 0.001
  before=$(reading 1 ".rails[\"$1\"].bytes")
  until_grown 1 ".rails[\"$2\"].bytes" "${3:-2000000}"
  holds 1 ".rails[\"$1\"].bytes == $before" || fail "$1 carried bytes while it was drained"
}

# expect_no_fault: after the job, no rank has warned, or seen a rail fail or return.
expect_no_fault() {
  local rank
  for ((rank = 0; rank < JOB_SIZE; rank++)); do
    expect_no_text rank$rank.err 'WARN|ERROR'
    expect_json rank$rank.json '.failovers == 0
      and (any(.events[]; .kind | IN("failover", "failback", "rail_down", "rail_up")) | not)'
  done
}
