#!/usr/bin/env bash
# Fault follows fault on two TCP rails. No message is lost, and no memory or descriptor leaks.
# It mostly waits.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"
# shellcheck source=tests/faults.sh
source "$TESTS/faults.sh"
TIME_LIMIT=600

case_two_hundred_random_faults() {
  two_hosts 2
  export BML_MCA_bml_failback_delay=0s BML_MCA_bml_suspect_timeout=20ms
  start_stream --sizes 8,1000,70k,0,1M --window 10
  local faults=(down drop oneway reset) count fault rail rank
  RANDOM=${SEED:-1}
  for ((count = 1; count <= 200; count++)); do
    fault=${faults[RANDOM % 4]} rail=$((RANDOM % 2))
    local events
    events=$(reading 1 .event_count)
    break_rail "$fault" $rail
    until_rank 1 ".event_count > $events"
    until_grown 1 .messages
    mend_rail "$fault" $rail
    until_all_rails_active
    if ((count == 50 || count == 200)); then
      # Dials that were under way have ended by now.
      sleep 1.5
      for rank in 0 1; do cp "rank$rank.json" "rank$rank.at$count"; done
    fi
  done
  finish_stream
  for rank in 0 1; do
    expect_json "rank$rank.json" '.failovers >= 200 and .replayed > 0'
    # shellcheck disable=SC2016
    expect_json "rank$rank.at200" --slurpfile early "rank$rank.at50" \
      '.descriptors <= $early[0].descriptors + 1 and .resident_pages < $early[0].resident_pages + 1024'
    jq -c '{messages, failovers, replayed, duplicates, descriptors, resident_pages}' "rank$rank.at50" "rank$rank.at200"
  done
}

run_cases "$@"
