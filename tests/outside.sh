# shellcheck shell=bash
# Fetches and builds other projects' tests, once, beside the MPI libraries. Source it after
# runtimes.sh, and call it before entering a namespace. What cannot be had makes its cases skip.

DEBIAN_RELEASE=trixie
MPI4PY_VERSION=4.1.1
PYTHON=${PYTHON:-/usr/bin/python3}
FABTESTS=$RUNTIMES/fabtests-$DEBIAN_RELEASE
MPICH_TESTS=$RUNTIMES/mpich-tests-$DEBIAN_RELEASE
MPI4PY=$RUNTIMES/mpi4py-wheel-$MPI4PY_VERSION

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
  [[ -n $mirror ]] || { echo "apt knows no mirror of Debian; run apt-get update, or set DEBIAN_MIRROR" && return 1; }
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

fetch_mpich_tests() { once "$MPICH_TESTS" debian_source mpich test/mpi/{rma,include,util,dtpools,maint}; }

# build_mpich_test ABI NAME COMPILER...: makes $MPICH_TESTS/ABI/NAME unless it is there, from the
# sources and flags that Makefile.am gives it. It needs no network.
build_mpich_test() (
  local out=$MPICH_TESTS/$1 name=$2 sources flags compile=(nice "${@:3}" -O0 -w)
  [[ ! -x $out/$name ]] || return 0
  mkdir -p "$out"
  exec 9>"$out.lock"
  flock 9
  cd "$out" || return
  local suite=../test/mpi
  compile+=(-I. -I "$suite/include" -I "$suite/dtpools/include")
  if [[ ! -e common.a ]]; then
    printf '#define %s 1\n' _GNU_SOURCE THREAD_PACKAGE_NAME HAVE_{STDARG,STDLIB,STRING,UNISTD}_H \
      HAVE_MPI_{INIT_THREAD,WIN_CREATE} | tee $suite/dtpools/dtpoolsconf.h >mpitestconf.h
    "${compile[@]}" -c $suite/util/mtest{,_common,_single}.c $suite/dtpools/src/*.c && ar rc common.a ./*.o || return
  fi
  read -ra sources <<<"$(sed -n "s/^${name}_SOURCES *=//p" $suite/rma/Makefile.am | sed 's/[^ ]*\.h//')"
  read -ra flags <<<"$(sed -n "s/^${name}_CPPFLAGS *=//p" $suite/rma/Makefile.am | sed 's/[$](AM_CPPFLAGS)//')"
  ((${#sources[@]})) || sources=("$name.c")
  "${compile[@]}" "${flags[@]}" -o "$name.new" "${sources[@]/#/$suite/rma/}" common.a -lm && mv "$name.new" "$name"
)

# The wheel serves both ABIs. It leaves the tests out, so they come from the source release.
install_mpi4py() {
  local pip=(timeout 300 "$PYTHON" -m pip -q --disable-pip-version-check)
  PIP_ROOT_USER_ACTION=ignore "${pip[@]}" install --no-deps --only-binary :all: --target site "mpi4py==$MPI4PY_VERSION"
  "${pip[@]}" download --no-deps --no-binary mpi4py "mpi4py==$MPI4PY_VERSION"
  tar -xf mpi4py-*.tar.gz --strip-components 1 --no-same-owner "mpi4py-$MPI4PY_VERSION/test"
  rm mpi4py-*.tar.gz
}

fetch_mpi4py() { once "$MPI4PY" install_mpi4py; }

# With Intel MPI, which takes seconds.
fetch_window_tests() {
  fetch_mpich_tests
  fetch_mpi4py
  fetch_intel
}
