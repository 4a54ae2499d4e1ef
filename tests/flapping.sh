# shellcheck shell=bash
# Keeps breaking and mending rail0 and rail1 between hosts a and b. Source it after faults.sh.

# Most outside tests move their data within milliseconds, and faults on a timer would miss them. So
# traffic sets these off: one packet of data in five is lost and resets its connection, up to four
# times a second.
reset_under_traffic() {
  on b nft -f - <<<'table inet resets {
    chain in { type filter hook input priority 1
      iifname { rail0, rail1 } tcp flags & psh == psh numgen inc mod 5 == 4 limit rate 4/second burst 1 packets \
        reject with tcp reset
    }
  }'
}

flap() {
  local fault rail
  for (( ; ; )); do
    for fault in down drop; do
      for rail in 0 1; do
        [[ ! -e steady ]] || return 0
        break_rail $fault $rail
        sleep 0.15
        mend_rail $fault $rail
        sleep 0.35
      done
    done
  done
}

# Besides the resets, each rail in turn goes down or drops everything. FLAP=no leaves them alone.
start_flapping() {
  need nft
  [[ ${FLAP:-} != no ]] || return 0
  rm -f steady
  reset_under_traffic
  flap &
  FLAPPER=$!
}

stop_flapping() {
  [[ ${FLAP:-} != no ]] || return 0
  touch steady
  wait "$FLAPPER" || fail "the rails did not keep flapping"
  on b nft delete table inet resets
}

# failovers FILE, tcp_bytes FILE: the sums over bml's traffic report.
failovers() { awk '/^bml: traffic: .*: failovers / { sub(/.*: failovers /, ""); sum += $0 } END { print sum + 0 }' "$1"; }
tcp_bytes() { awk '/^bml: traffic: .*: tcp:[^ ]+ sent / { sum += $(NF - 3) } END { printf "%.0f\n", sum }' "$1"; }

# has_flapped FILE: by bml's log, traffic has left each rail for the other.
has_flapped() {
  [[ ${FLAP:-} == no ]] || { grep -Eq 'tcp:rail0 failed \(.+\); traffic moved to tcp:rail1' "$1" &&
    grep -Eq 'tcp:rail1 failed \(.+\); traffic moved to tcp:rail0' "$1"; }
}

# expect_flapped FILE: that, and by bml's report each rail carried some.
expect_flapped() {
  [[ ${FLAP:-} != no ]] || return 0
  has_flapped "$1" || fail "by $1, traffic did not leave each rail for the other"
  expect_text "$1" 'traffic: .*: tcp:rail0 sent [1-9]'
  expect_text "$1" 'traffic: .*: tcp:rail1 sent [1-9]'
}
