#!/usr/bin/env bash
# `bml status` on Rust jobs, and what their control sockets put up with.
# It mostly waits.
# shellcheck source=tests/steps.sh
source "$(dirname "$0")/../steps.sh"
# shellcheck source=tests/status.sh
source "$TESTS/status.sh"
# shellcheck source=tests/runtimes.sh
source "$TESTS/runtimes.sh"
# shellcheck source=tests/outside.sh
source "$TESTS/outside.sh"
# shellcheck source=tests/promtool.sh
source "$TESTS/promtool.sh"

CONTROL=(/usr/bin/python3 "$TESTS/control.py")

# start_stuck SIZE [VARIABLE=VALUE...] [WRAPPER...]: the other ranks wait for rank 0.
start_stuck() {
  need_namespaces
  need "$BML" "$RANK" jq "${CONTROL[0]}"
  hold work
  start_local_job "$1" "${@:2}" "$RANK" stuck
  reached work 0
}

finish_stuck() {
  release work
  wait_job 0
}

RANK_1_WAITS='rank(1).waits | map([.kind, .rank, .tag]) == [["receive", 0, "101"]]'

expect_metrics() {
  need "$PROMTOOL"
  "$PROMTOOL" check metrics <"$1" || fail "promtool refuses $1"
}

case_each_kind_of_wait_is_named_with_its_peer_and_its_age() {
  local began=$SECONDS name
  start_stuck 9 BML_MCA_bml_unexpected_messages=1024
  until_shown - '[.jobs[].processes[] | [.waits[] | select(.seconds >= 1 and (.rank == 0 or .peer == null)).kind] | sort]
    == [[], ["receive"], ["send_for_receive"], ["send_for_credit"], ["barrier"], ["probe"],
      ["flush", "send_for_receive"], ["close", "send_for_receive"], ["close"]]'
  expect_json status.json "all(.jobs[0].processes[].waits[]; .seconds <= $((SECONDS + 1 - began)))"
  until_shown - "(.jobs | map(.size)) == [9] and .degraded == [] and ($RANK_1_WAITS)
    and (rank(1) | [.pid, .program, .state]) == [${PID[rank1]}, \"scenario\", \"running\"]
    and (rank(2).waits[0] | [.tag, .bytes]) == [\"102\", 4194304] and rank(4).waits[0].context == \"pair\"
    and (rank(3).peers[] | select(.rank == 0)| .rails[0].local == \"sm:memory\" and .messages_sent > 100)"
  status_on - >status.txt
  cat status.txt
  expect_text status.txt "^  rank 0 +- +waited for, and not waiting in bml \(pid ${PID[rank0]}\)"
  expect_text status.txt '^  rank 1 +[0-9]+ s +to receive from rank 0 on .+, tag 101$'
  status_on - --prometheus >metrics
  expect_metrics metrics
  expect_text metrics '^bml_longest_wait_seconds\{kind="barrier"\} [1-9]'
  "${CONTROL[@]}" dump >replies
  expect_text replies scenario
  expect_no_text replies "confidential|$JOB_KEY"
  finish_stuck

  strict_jq rank1.out -j .metrics >own-metrics
  expect_metrics own-metrics
  [[ $(grep '^#' own-metrics) == "$(grep '^#' metrics)" ]] || fail "the library has other metrics"
  expect_text own-metrics '^bml_received_messages_total [1-9]'
  grep -o 'bml_[a-z_]*' "$REPO/examples/prometheus/alerts.yml" | while read -r name; do
    expect_text metrics "^${name}[ {]"
  done
  expect_shown - '.jobs == []'
}

case_the_example_alerts_fire_when_they_should() {
  need "$PROMTOOL"
  "$PROMTOOL" test rules "$REPO/examples/prometheus/alerts.test.yml"
}

# A loaded machine may cast doubt on the peer, or on the other rail, for a moment.
names_rail_1() {
  status_on a >status.txt
  status_on a --prometheus --textfile bml.prom
  [[ $(sed -n 4p status.txt) == '  a tcp:rail1 '*'; affects b'* ]] &&
    grep -qx 'bml_module_degraded{module="tcp:rail1"} 1' bml.prom &&
    grep -qx 'bml_module_degraded{module="tcp:rail0"} 0' bml.prom &&
    grep -qx 'bml_peers_without_spare 1' bml.prom
}

case_a_dead_rail_is_blamed_until_it_is_mended() {
  local rail1='rank(0).peers[0].rails[] | select(.local == "tcp:rail1")'
  two_hosts 2
  start_stream --sizes 1048576
  until_shown a '.degraded == [] and (rank(0).peers[0] | [.rank, .host] == [1, "b"]
    and all(.rails[]; .state == "active" and .bytes_sent > 0 and .round_trip_us > 0 and .bytes_per_second > 0))'
  expect_json status.json '[.jobs[].processes[].rank] == [0]'
  break_rail drop 1
  expect_blamed a b 1
  until_shown a "$rail1 | .state != \"active\" and .trouble.kind == \"silent\" and .faults > 0"
  eventually names_rail_1
  cat status.txt
  expect_metrics bml.prom
  mend_rail drop 1
  until_shown a ".degraded == [] and ($rail1 | .state == \"active\")"
  finish_stream
  (umask 077 && status_on a --prometheus --textfile bml.prom)
  [[ $(stat -c %a bml.prom) == 644 ]] || fail "node_exporter could not read the metrics"
  expect_text bml.prom '^bml_processes\{state="running"\} 0$'
  expect_text bml.prom '^bml_rail_faults_total\{module="tcp:rail1"\} [1-9]'
}

case_hostile_names_stay_text_and_no_secret_is_shown() {
  local port=$'e"}\\\e[2J\xc2\x9b' program=$'./p\e]0;x\a' form
  two_hosts 1
  ip -n a link set rail0 down
  ip -n a link set rail0 name "$port" up
  ln -s "$RANK" "$program"
  hold work
  start_job a b -- "$program" --expose --hostname $'h\e[31m"\n\\' stuck
  reached work 0
  until_shown a "any(rank(0).peers[].rails[]; .state == \"active\" and .local == (\"tcp:\" + $(jq -n --arg it "$port" '$it')))"
  for form in all json prometheus; do status_on a --$form >$form; done
  cat all
  expect_text all 'tcp:e"\}\\\\u\{1b\}\[2J\\u\{9b\}'
  expect_text all 'p\\u\{1b\}\]0;x'
  ! LC_ALL=C grep '[^ -~]' all json prometheus || fail "a name could steer a terminal"
  expect_metrics prometheus
  on a "${CONTROL[@]}" dump | od -An -v -tx1 | tr -d ' \n' >replies
  for form in rank?.secret; do expect_no_text replies "$(od -An -tx1 -N6 "$form" | tr -d ' ')"; done
  finish_stuck
}

case_a_stopped_rank_is_shown_as_stopped_and_holds_nothing_up() {
  local shown="(.jobs | length) == 1 and ($RANK_1_WAITS)"
  start_stuck 2
  kill -STOP "${PID[rank0]}"
  shown+=" and (rank(0) | [.state, .pid, .program]) == [\"stopped\", ${PID[rank0]}, \"scenario\"]"
  until_shown - "$shown"
  expect_text <(status_on -) "^  rank 0 +is stopped \(pid ${PID[rank0]}\)"
  # It has been asked so often that it can queue no more connections.
  kill -STOP "${PID[rank1]}"
  "${CONTROL[@]}" fill
  kill -CONT "${PID[rank1]}"
  until_shown - "$shown"
  kill -CONT "${PID[rank0]}"
  until_shown - 'rank(0).state == "running"'
  finish_stuck
}

case_only_its_own_user_and_root_can_ask_a_process() {
  local owner=(setpriv --reuid 61001 --regid 61001 --clear-groups)
  local other=(setpriv --reuid 61002 --regid 61001 --clear-groups)
  "${owner[@]}" true 2>/dev/null || skip "only root can act as two other users"
  chmod 777 .
  cp "$BML" "$RANK" "$TESTS/control.py" .
  RANK=./scenario start_stuck 2 "${owner[@]}"
  until_shown - "$RANK_1_WAITS"
  expect_json status.json '.jobs[0].uid == 61001 and .hidden == 0'
  "${owner[@]}" ./bml status --timeout 600 --json >own.json
  expect_json own.json '[.jobs[].processes[].state] == ["running", "running"]'
  "${other[@]}" "${CONTROL[0]}" control.py refused
  # Nor does the command speak to another user's socket.
  spawn impostor "${owner[@]}" "${CONTROL[0]}" control.py impostor 1 mute
  eventually test -e impostor1
  "${other[@]}" ./bml status --timeout 600 --json >other.json
  expect_json other.json '.jobs == [] and .hidden == 3'
  [[ ! -e asked1 ]] || fail "a request went to another user"

  # It has more mute sockets than the command has threads.
  kill "${PID[impostor]}"
  spawn squatter "${other[@]}" "${CONTROL[0]}" control.py squat 600
  eventually test -e squatting
  STATUS=("$BML" status --timeout 1)
  until_shown - "$RANK_1_WAITS"
  finish_stuck
}

case_root_can_ask_a_job_in_a_user_namespace() {
  local inside=(setpriv --reuid 61001 --regid 61001 --clear-groups unshare --map-root-user)
  "${inside[@]}" true 2>/dev/null || skip "this needs root, and user namespaces for other users"
  chmod 777 .
  cp "$RANK" .
  RANK=./scenario start_stuck 2 "${inside[@]}"
  "${CONTROL[@]}" refused
  until_shown - "$RANK_1_WAITS"
  finish_stuck
}

case_a_client_that_blocks_the_control_thread_does_not_keep_the_job_from_ending() {
  start_stuck 2
  kill -STOP "${PID[rank0]}" "${PID[rank1]}"
  until_shown - 'all(.jobs[].processes[]; .state == "stopped")'
  spawn client "${CONTROL[@]}" linger
  eventually test -e lingering
  kill -CONT "${PID[rank0]}" "${PID[rank1]}"
  STATUS=("$BML" status --timeout 0.1)
  until_shown - 'all(.jobs[].processes[]; .state == "silent")'
  finish_stuck
}

case_clients_that_stall_flood_or_send_nonsense_hold_nothing_up() {
  start_stuck 2
  "${CONTROL[@]}" nonsense
  spawn pest "${CONTROL[@]}" pester
  eventually test -e pestering
  until_shown - "$RANK_1_WAITS"
  (($(find "/proc/${PID[rank1]}/fd" -lname 'socket:*' | wc -l) < 30)) || fail "the clients took many descriptors"
  finish_stuck
  touch calm
  await pest
  expect_no_text rank0.err .
}

case_a_false_server_is_reported_and_not_believed() {
  local number=0 kind
  need_namespaces
  for kind in escape huge other; do
    spawn "$kind" "${CONTROL[@]}" impostor $((++number)) $kind
    eventually test -e "impostor$number"
  done
  expect_shown - '[.jobs[].processes[].problem[:12]] | sort == ["runs another", "sent somethi", "sent somethi"]'
  spawn mute "${CONTROL[@]}" impostor 4 mute
  eventually test -e impostor4
  run status "$BML" status --timeout 0.2
  expect_text status.out "^  pid ${PID[mute]} +did not answer in time"
}

case_nothing_listens_on_the_network_and_the_socket_can_be_turned_off() {
  local setting
  add_host elsewhere
  for setting in false true; do
    start_stuck 2 BML_MCA_bml_control=$setting BML_MCA_btl=sm
    expect_count 0 <(ss -Hltuw) .
    expect_shown elsewhere '.jobs == []'
    expect_shown - "(.jobs | length == 1) == $setting"
    grep -c bml-control /proc/net/unix "/proc/${PID[rank0]}"/task/*/comm >found.$setting || true
    finish_stuck
  done
  expect_count 0 found.false ':[1-9]'
  expect_count 2 found.true ':[1-9]'
}

case_ranks_answer_from_other_pid_namespaces_with_no_progress_thread_and_few_descriptors() {
  local pid free=0
  start_stuck 2 BML_MCA_bml_progress_thread=false BML_MCA_btl=tcp unshare --pid --fork
  until_shown - "$RANK_1_WAITS"
  pid=$(strict_jq status.json '.jobs[0].processes[0].pid')
  expect_text "/proc/$pid/comm" scenario
  unshare --pid --fork --mount-proc "${STATUS[@]}" --json >inside.json
  expect_json inside.json '[.jobs[].processes[] | [.pid, .state]] == [[null, "running"], [null, "running"]]'

  while [[ -e /proc/$pid/fd/$free ]]; do free=$((free + 1)); done
  prlimit --pid "$pid" --nofile=$((free + 1)):
  expect_shown - 'rank(0).state == "running"'
  prlimit --pid "$pid" --nofile=3:
  run status "$BML" status --timeout 0.2
  expect_text status.out '^  rank 0 .*has no free descriptor'
  prlimit --pid "$pid" --nofile=256:
  finish_stuck
}

case_a_job_that_cannot_start_says_so() {
  need_namespaces
  JOB_SIZE=3
  hold work
  start_rank 1 3 - "$RANK" stuck
  until_shown - 'rank(1).waits | map(.kind) == ["start_up"]'
  start_rank 0 3 - "$RANK" stuck
  until_shown - '[.jobs[] | [.size, .processes[].waits[].kind]] == [[3, "start_up", "start_up"]]'
  start_rank 2 3 - "$RANK" stuck
  reached work 0
  finish_stuck
}

case_the_live_view_fits_and_restores_the_terminal_and_streams_into_a_pipe() {
  local ending
  start_stuck 2
  for ending in q interrupt term; do
    TERM=xterm NO_COLOR=1 "${CONTROL[@]}" watch $ending "${STATUS[@]}" --watch --interval 0.05 >frame
    expect_text frame '1 job, 2 processes'
  done
  cat frame
  status_on - --watch --interval 0.05 | head -n 40 >piped
  expect_no_text piped $'\e'
  (($(grep -c '1 job, 2 processes' piped) > 1)) || fail "the pipe got one report"
  status_on - --watch --interval 0.05 --json | head -n 3 >lines
  expect_json lines -s 'map(.jobs[0].size) == [2, 2, 2]'
  finish_stuck
}

fetch_promtool "$@"
run_cases "$@"
