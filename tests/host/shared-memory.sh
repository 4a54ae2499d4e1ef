#!/usr/bin/env bash
# Shared memory between real processes that are killed, confined or numerous.
# shellcheck source=tests/steps.sh
source "$(dirname "$0")/../steps.sh"

kill_job() {
  kill -KILL "${PID[@]}" 2>/dev/null || true
  wait 2>/dev/null
  PID=()
}

expect_nothing_left() {
  kill_job
  count_is 0 find /dev/shm temporary -mindepth 1 || fail "files remain $1"
  eventually count_is 0 ss -Hxa
}

case_ranks_killed_at_any_stage_leave_nothing() {
  need_namespaces
  mount -t tmpfs shm /dev/shm
  mkdir temporary
  export TMPDIR=$PWD/temporary
  local step

  # Rank 2 never comes, so the others wait with their transports open.
  start_rank 0 3 - "$RANK" exchange
  start_rank 1 3 - "$RANK" exchange
  # Each listens for sm, and for `bml status`.
  eventually count_is 4 ss -Hxl
  expect_nothing_left "during start-up"

  for step in start sent end; do
    hold $step
    start_local_job 3 BML_MCA_bml_progress_thread=false "$RANK" exchange --all-pairs
    reached $step
    expect_nothing_left "at the step $step"
    release $step
  done

  start_local_job 2 "$BML_BIN/stream" --sizes 8,4M --alloc-mem
  until_rank 1 '.rails["sm:memory"].read > 0'
  # Whatever is shared has no name, and so goes with its last user.
  awk '$2 ~ /s$/' "/proc/${PID[rank1]}/maps" >shared
  expect_text shared .
  expect_count "$(wc -l <shared)" shared '/memfd:.*\(deleted\)'
  expect_nothing_left "under traffic"
}

# The peer timeout is beyond the case's limit.
case_a_killed_peer_is_noticed_at_once() {
  start_local_job 4 "$BML_BIN/stream" --sizes 8,200k
  until_rank 1 '.rails["sm:memory"].bytes > 1000000'
  kill -KILL "${PID[rank1]}"
  await rank0 failure
  expect_text rank0.err '^Error: .*rank 1 on .+ has exited without a goodbye, as sm:memory saw; its own output'
  until_grown 3 .messages 100
  touch stop
  await rank2
  await rank3
}

case_denied_cross_memory_attach_is_copied_round_with_one_warning() {
  [[ $(cat /proc/sys/kernel/yama/ptrace_scope 2>/dev/null) != [23] || $EUID == 0 ]] ||
    skip "this kernel denies cross-memory attach to everyone"
  need_namespaces
  export BML_MCA_btl_sm_single_copy_from=64k
  local command=("$RANK" exchange --all-pairs --sizes '8,1M' --rounds 3)
  JOB_SIZE=4
  start_rank 0 4 - "${command[@]}"
  start_rank 1 4 - "${command[@]}"
  start_rank 2 4 - "${command[@]}" --deny-attach
  start_rank 3 4 - unshare --pid --fork "${command[@]}"
  wait_job 0
  gather
  expect_count 2 job.log .
  expect_count 1 rank2.err 'btl_sm_single_copy_from is set, but cross-memory attach is denied'
  expect_count 1 rank3.err 'btl_sm_single_copy_from is set, but cross-memory attach is denied'
  expect_carriers sm:memory
  # Rank 2 may not read anyone, and rank 3 has no number for anyone.
  expect_json job.json 'map([.peers[] | select(.rails[0].read > 0) | .rank] | sort)
    == [[1, 2, 3], [0, 2, 3], [], []]'
}

# Yama cannot be switched on for one case, so a filter denies the call and a file stands for it.
case_the_warning_names_yama() {
  need_namespaces
  mkdir kernel
  cp -r --parents /proc/sys/kernel/random/boot_id kernel
  mkdir kernel/proc/sys/kernel/yama
  echo 1 >kernel/proc/sys/kernel/yama/ptrace_scope
  mount --bind kernel/proc/sys/kernel /proc/sys/kernel
  start_local_job 2 BML_MCA_btl_sm_single_copy_from=64k "$RANK" exchange --sizes 1M --deny-attach
  wait_job 0
  gather
  expect_count 2 job.log 'attach is denied .*kernel.yama.ptrace_scope is 1, and must be 0'
  expect_carriers sm:memory
}

case_separate_namespaces_share_memory_if_they_can_attach() {
  need_namespaces
  local confinements=('--user --map-root-user' '--pid --fork --mount-proc' '--mount --ipc --uts'
    '--user --map-root-user --pid --fork --mount-proc --ipc') rank
  JOB_SIZE=5
  start_rank 0 5 - "$RANK" exchange --all-pairs
  for rank in 1 2 3 4; do
    # shellcheck disable=SC2086
    start_rank $rank 5 - unshare ${confinements[rank - 1]} "$RANK" exchange --all-pairs
  done
  finish_quietly
  expect_carriers sm:memory
}

case_one_host_name_in_two_network_namespaces_uses_tcp() {
  two_hosts 1
  on b hostname a
  start_job a a b -- "$RANK" exchange --all-pairs
  finish_quietly
  expect_carriers sm:memory '.from + .to == 1'
  expect_carriers tcp:rail0 '.from == 2 or .to == 2'
}

case_ranks_of_two_users_use_tcp() {
  local as_another=(setpriv --reuid 65534 --regid 65534 --clear-groups)
  "${as_another[@]}" true 2>/dev/null || skip "only root can be two users"
  cp "$RANK" program
  chmod a+rx . program
  JOB_SIZE=3
  start_rank 0 3 - ./program exchange --all-pairs
  start_rank 1 3 - ./program exchange --all-pairs
  start_rank 2 3 - "${as_another[@]}" ./program exchange --all-pairs
  wait_job 0
  gather
  expect_carriers sm:memory '.from + .to == 1'
  expect_carriers tcp:lo '.from == 2 or .to == 2'
  expect_text job.log 'sm:memory failed .*only within one user'
}

# shared_kib SIZE OPTION...: the shared memory that is resident in rank 1 after an exchange.
shared_kib() {
  hold end
  start_local_job "$1" "$RANK" exchange --sizes 8,100 --rounds 20 "${@:2}"
  reached end
  awk '/^[0-9a-f]+-/ { shared = $2 ~ /s$/ } shared && $1 == "Rss:" { sum += $2 } END { print sum }' \
    "/proc/${PID[rank1]}/smaps"
  release end
  finish_quietly
  expect_carriers sm:memory
}

case_memory_follows_the_peers_in_use_and_not_the_size_of_the_job() {
  shared_kib 3 >small
  shared_kib 24 >ring
  shared_kib 24 --all-pairs >all
  local page=$(($(getconf PAGESIZE) / 1024))
  echo "KiB with 2 of 2, 2 of 23 and 23 of 23 peers in use: $(cat small ring all | xargs)"
  (($(<ring) <= $(<small) + 4 * page)) || fail "unused peers cost memory"
  (($(<all) > 4 * $(<ring) && $(<all) <= 23 * 8 * page)) || fail "memory does not follow use"
}

run_cases "$@"
