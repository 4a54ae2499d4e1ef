#!/usr/bin/env bash
# scripts/packages, against stand-ins for the package manager.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"

# On this host g++ is missing. Real runs of `apt-get install` are noted in `installs`.
mock_apt() {
  mkdir bin
  printf '#!/bin/sh\necho installed mine\n' >bin/dpkg-query
  cat >bin/sudo <<'END'
#!/bin/sh
[ "$1" = -n ] || exec "$@"
END
  cat >bin/apt-get <<'END'
#!/bin/sh
case $* in
  *--simulate*) cat plan ;;
  install*) echo "$*" >>installs ;;
esac
END
  chmod +x bin/*
  : >installs
  PATH=$PWD/bin:$PATH
  unset BML_PACKAGES_MAY_REMOVE
}

case_a_conflict_stops_it_unless_removal_is_allowed() {
  mock_apt
  printf 'Remv mine [1.0]\nInst g++ (12)\n' >plan
  run_expecting 3 refused CI=true "$REPO/scripts/packages" fuzz
  expect_text refused.err 'Nothing was installed or removed.*: mine$'
  expect_no_text installs .

  run allowed BML_PACKAGES_MAY_REMOVE=1 "$REPO/scripts/packages" fuzz
  expect_text allowed.err 'removes these.*: mine$'
  expect_text installs ' g\+\+$'
}

case_apt_may_not_remove_what_the_simulation_kept() {
  mock_apt
  echo 'Inst g++ (12)' >plan
  run job "$REPO/scripts/packages" fuzz
  expect_text installs ' g\+\+ --no-remove$'
}

run_cases "$@"
