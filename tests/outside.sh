# shellcheck shell=bash
# Fetches and builds other projects' tests, once, beside the MPI libraries. Source it after
# runtimes.sh, and call it before entering a namespace. What cannot be had makes its cases skip.

DEBIAN_RELEASE=trixie
FABTESTS=$RUNTIMES/fabtests-$DEBIAN_RELEASE

# once FOLDER COMMAND...: unless the folder exists, runs the command in an empty one, and keeps that
# if all went well.
once() (
  mkdir -p "$RUNTIMES"
  exec 9>"$1.lock"
  flock 9
  [[ ! -d $1 ]] || return 0
  echo "Preparing $1." >&2
  rm -rf "$1.new"
  mkdir "$1.new"
  # Not as a condition, where the shell would carry on after an error.
  set +e
  (
    set -e
    cd "$1.new"
    "${@:2}"
  ) >&2
  # shellcheck disable=SC2181
  if (($? == 0)); then mv "$1.new" "$1"; else echo "Could not prepare $1." >&2; fi
)

# debian_source PACKAGE PATH...: unpacks these parts of the upstream source here. The lists that
# apt needs for it are private, so this takes no root and leaves the system's settings alone.
debian_source() {
  local mirror options=(-qq -o APT::Sandbox::User="$(id -un)" -o Dir::Etc::SourceList="$PWD/apt/sources.list"
    -o Dir::Etc::SourceParts=/dev/null -o Dir::State::Lists="$PWD/apt/lists" -o Dir::Cache="$PWD/apt")
  # shellcheck disable=SC2016
  mirror=${DEBIAN_MIRROR:-$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)}
  [[ -n $mirror ]] || fail "apt knows no mirror of Debian; run apt-get update, or set DEBIAN_MIRROR"
  mkdir -p apt/lists/partial
  echo "deb-src [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $DEBIAN_RELEASE main" >apt/sources.list
  timeout 300 apt-get "${options[@]}" update
  (cd apt && timeout 300 apt-get "${options[@]}" source --download-only --only-source "$1/$DEBIAN_RELEASE")
  local paths=("${@:2}")
  tar -xf apt/"$1"_*.orig.tar.?z --strip-components 1 --no-same-owner --wildcards --no-wildcards-match-slash \
    "${paths[@]/#/*/}"
  rm -r apt
}

# The programs go to bin/, and run on conda-forge's libfabric 2. Their own build system would take
# longer to configure than this takes to compile.
build_fabtests() {
  local source name compile=(nice cc -O0 -w -D_GNU_SOURCE -DHAVE_CLOCK_GETTIME -DHAVE___INT128 -DHAVE_EPOLL
    -I. -Iinclude -I../include -Imultinode/include)
  local libraries=(common.a "$PEERS/lib/libfabric.so.1" "-Wl,-rpath,$PEERS/lib" -pthread -ldl -lm)
  debian_source libfabric fabtests include/rdma
  mkdir bin
  cd fabtests || return
  touch config.h
  "${compile[@]}" -c common/{shared,hmem*,ofi_atomic}.c {benchmarks/benchmark_shared,unit/common}.c
  ar rc common.a ./*.o
  for source in {functional,benchmarks}/*.c unit/*_test.c; do
    name=$(basename "$source" .c)
    [[ $name =~ ^(msg|dgram|cm_data|mcast|benchmark_shared|rdm_stress) ]] ||
      "${compile[@]}" -o "../bin/fi_$name" "$source" "${libraries[@]}"
  done
  "${compile[@]}" -o ../bin/fi_multinode multinode/src/{harness,pattern,core,timing}.c "${libraries[@]}"
}

fetch_fabtests() { once "$FABTESTS" build_fabtests; }
