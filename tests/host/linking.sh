#!/usr/bin/env bash
# The installed files, the C API, and a runtime with its own event loop.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"
# shellcheck source=tests/valgrind.sh
source "$TESTS/valgrind.sh"

TIME_LIMIT=600

install_bml() {
  need make cc pkg-config
  MAKEFLAGS='' make -sC "$REPO" install FROM="$BML_BIN" "$@" >installed
  export PKG_CONFIG_PATH=$PWD/usr/lib/pkgconfig LD_LIBRARY_PATH=$PWD/usr/lib
}

# compile SOURCE: against the installed files alone.
compile() {
  local flags
  install_bml "PREFIX=$PWD/usr"
  read -ra flags <<<"$(pkg-config --cflags --libs bml)"
  cc -std=c11 -g -Wall -Wextra -Wpedantic -Werror "$REPO/$1" -o program "${flags[@]}" -pthread
}

case_install_stages_every_file_under_destdir() {
  need readelf c++
  install_bml PREFIX=/opt/bml DESTDIR="$PWD/a stage"
  local root="$PWD/a stage/opt/bml" version
  version=$(PKG_CONFIG_PATH=$root/lib/pkgconfig pkg-config --modversion bml)
  diff <(find 'a stage' ! -type d -printf '%m %P\n' | LC_ALL=C sort -k2) - <<END
755 opt/bml/bin/bml
644 opt/bml/include/bml.h
644 opt/bml/lib/cmake/bml/bml-config-version.cmake
644 opt/bml/lib/cmake/bml/bml-config.cmake
777 opt/bml/lib/libbml.so
777 opt/bml/lib/libbml.so.0
755 opt/bml/lib/libbml.so.$version
755 opt/bml/lib/libfabric/libbml-fi.so
755 opt/bml/lib/libfabric/libbml_preload.so
755 opt/bml/lib/libfabric/libbml_require.so
644 opt/bml/lib/pkgconfig/bml.pc
644 opt/bml/share/bash-completion/completions/bml
644 opt/bml/share/fish/vendor_completions.d/bml.fish
644 opt/bml/share/man/man1/bml.1
644 opt/bml/share/zsh/site-functions/_bml
END
  expect_text "$root/lib/pkgconfig/bml.pc" '^libdir=/opt/bml/lib$'
  expect_text "$root/share/man/man1/bml.1" '^\.TH bml 1'
  bash -n "$root/share/bash-completion/completions/bml"
  readelf -d "$root/lib/libbml.so" >dynamic
  expect_text dynamic 'SONAME.*\[libbml\.so\.0\]'
  expect_text dynamic NODELETE
  cc -std=c99 -Wall -Wextra -Wpedantic -Werror -fsyntax-only "$root/include/bml.h"
  c++ -std=c++11 -Wall -Wextra -Wpedantic -Werror -fsyntax-only -I"$root/include" -x c++ - \
    <<<$'#include <bml.h>\nbml_event event = BML_INIT(bml_event);'
}

case_cmake_builds_the_example_against_a_tree_that_was_moved() {
  need cmake ctest
  install_bml PREFIX=/opt/bml LIBDIR="/opt/bml/lib/$(cc -print-multiarch)" DESTDIR="$PWD/stage"
  unset PKG_CONFIG_PATH LD_LIBRARY_PATH
  mv stage/opt/bml 'moved here'
  run configure cmake -S "$REPO/bml-ffi/examples" -B build -DCMAKE_PREFIX_PATH="$PWD/moved here"
  expect_no_text configure.err .
  run build MAKEFLAGS= cmake --build build
  ldd build/ring >libraries
  expect_text libraries 'libbml\.so\.0 => .*/moved here/lib/'
  run ring env -C build ctest --verbose
  expect_text ring.out 'Test command: .*/moved.? here/bin/bml'
  expect_count 2 ring.out 'laps, all intact'
}

# find_bml STATUS ARGUMENTS [CMAKE_OPTION...]: configures a project that asks for bml twice.
find_bml() {
  rm -rf build
  cat >CMakeLists.txt <<END
cmake_minimum_required(VERSION 3.19)
project(user NONE)
find_package(bml $2 CONFIG REQUIRED)
find_package(bml $2 CONFIG REQUIRED)
get_target_property(headers bml::bml INTERFACE_INCLUDE_DIRECTORIES)
message(STATUS "bml \${bml_VERSION} in \${headers}")
if(TARGET bml::provider)
  get_target_property(provider bml::provider LOCATION)
  message(STATUS "provider \${provider}")
endif()
END
  run_expecting "$1" found cmake -S . -B build -DCMAKE_PREFIX_PATH="$PWD/usr" "${@:3}"
}

case_cmake_refuses_a_version_or_a_part_that_is_not_installed() {
  need cmake
  install_bml PREFIX="$PWD/usr"
  local version request
  version=$(pkg-config --modversion bml)
  for request in '' "${version%%.*}" "$version EXACT" "0...$version" '0...<99' 'COMPONENTS provider'; do
    find_bml 0 "$request"
    expect_text found.out "bml $version in $PWD/usr/include$"
    expect_text found.out "provider $PWD/usr/lib/libfabric/libbml-fi.so$"
  done
  for request in 99 "${version%.*}.99" '0.0.1 EXACT' "0...<$version"; do
    find_bml 1 "$request"
    expect_text found.err "bml-config.cmake, version: $version"
  done
  find_bml 1 '' -DCMAKE_SIZEOF_VOID_P=2
  expect_text found.err 'for pointers of [48] bytes'
  find_bml 1 'COMPONENTS pigeon'
  expect_text found.err 'no component pigeon'

  # As where /lib leads to /usr/lib.
  ln -s usr/lib lib
  find_bml 0 '' -Dbml_DIR="$PWD/lib/cmake/bml"
  expect_text found.out "in $PWD/usr/include$"

  rm usr/lib/libfabric/libbml-fi.so
  find_bml 0 'OPTIONAL_COMPONENTS provider'
  expect_no_text found.out provider
  find_bml 1 'COMPONENTS provider'
  expect_text found.err 'libbml-fi\.so'
  rm usr/include/bml.h
  find_bml 1 ''
  expect_text found.err 'include/bml\.h'
}

case_every_c_function_works_and_refuses_bad_arguments() {
  need valgrind nm
  compile tests/c/api.c
  # The library exports what the program calls, which is all that the header declares.
  nm -D --defined-only --format=just-symbols usr/lib/libbml.so | sort >exported
  diff exported <(nm -D --undefined-only --format=just-symbols program | grep ^bml_ | sort)
  diff exported <(grep -v '^ *[/#]' usr/include/bml.h | grep -oP '\bbml_\w+(?=\()' | sort)

  run api BML_MCA_btl_tcp_if_include=lo "${VALGRIND[@]}" ./program
  expect_text api.out "^bml $(pkg-config --modversion bml)$"
  local line
  line=$(grep -n 'Never freed' "$REPO/tests/c/api.c" | cut -d: -f1)
  expect_count 1 api.err 'not freed at close'
  expect_text api.err "4321 bytes from .*/api.c:$line$"
}

# ring_fails_over SECONDS [WRAPPER...]: shared memory breaks after that long, or later if this
# machine is too slow to have used it by then.
ring_fails_over() {
  local at=$1
  compile bml-ffi/examples/ring.c
  until
    run ring usr/bin/bml run -n 2 --mca btl sm,tcp --mca bml_inject "sm:reset+${at}s" \
      --mca bml_suspect_timeout 60s --mca bml_connect_timeout 60s -- "${@:2}" ./program $((at + 1))
    [[ $(grep -Ec 'sm carried [1-9]' ring.out) == 2 ]]
  do at=$((at * 4)); done
  expect_count 2 ring.out 'laps, all intact'
  expect_count 2 ring.out 'failover with rank [01]: sm.* failed .*traffic moved to tcp'
  expect_text ring.out 'failover .*inject'
  expect_count 2 ring.out 'tcp carried [1-9]'
}

case_the_c_example_survives_a_failover() { ring_fails_over 1; }

case_the_c_example_is_clean_under_valgrind() {
  need valgrind
  ring_fails_over 3 "${VALGRIND[@]}"
  expect_no_text ring.err '^=='
}

case_every_artefact_has_every_built_in_transport() {
  need_namespaces
  compile tests/c/api.c
  local crate built_in=()
  for crate in "$REPO"/btl-*; do [[ $crate == */btl-core ]] || built_in+=("${crate##*/btl-}"); done

  run command usr/bin/bml info --json
  jq -r '.components[] | "\(.name): \(.reason // "")"' command.out >expected
  diff <(cut -d: -f1 expected) <(printf '%s\n' "${built_in[@]}")
  # The reasons too, which would differ if one had been built without its RDMA binding.
  run library ./program transports
  diff expected library.out

  local name reason
  cc -Wall -Werror "$REPO/tests/c/open_provider.c" -o open-provider -lfabric
  export FI_PROVIDER_PATH=$PWD/usr/lib/libfabric FI_PROVIDER=bml BML_MCA_btl_base_verbose=debug
  while IFS=': ' read -r name reason; do
    run provider BML_MCA_btl="$name" ./open-provider
    [[ $(sed -n "s/.* $name is not used: //p" provider.err) == "$reason" ]] ||
      fail "the provider differs from the command on $name"
  done <expected
  run_expecting 1 provider BML_MCA_btl=pigeon ./open-provider
}

case_libraries_that_start_in_opposite_orders_never_meet_the_wrong_one() {
  local way
  compile tests/c/libraries.c
  for way in join mixed; do
    run job usr/bin/bml run -n 2 ./program $way
    expect_count 2 job.out '^solver heard solver$'
    expect_count 2 job.out '^writer heard writer$'
    expect_no_text job.err .
  done
  run job usr/bin/bml run -n 2 ./program init
  expect_count 2 job.out '^refused: .*joined its job already.*bml_job_join'
  expect_no_text job.out heard
}

case_a_runtime_waits_in_its_own_event_loop() {
  local threaded transport
  for threaded in true false; do
    for transport in sm tcp; do
      run loop BML_MCA_bml_progress_thread=$threaded BML_MCA_btl=$transport \
        BML_MCA_btl_tcp_if_include=lo "$BML_BIN/examples/event_loop"
      expect_text loop.out '^leader: 40 answers'
      expect_text loop.out 'woken [1-9][0-9]* times by the descriptor'
      expect_text loop.out "^leader: $transport carried [1-9]"
      [[ ! -s loop.err ]] || fail "it printed warnings"
    done
  done
}

run_cases "$@"
