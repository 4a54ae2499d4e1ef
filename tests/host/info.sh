#!/usr/bin/env bash
# `bml info`, and the commands that only print.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"

case_json_has_components_and_typed_parameters() {
  printf '# site\nbtl_tcp_eager_limit = 32k\nbtl = ^openib,sm\n' >site.conf
  run info "$BML" info --json --tune site.conf --mca bml_progress_thread off
  expect_json info.out '.components | INDEX(.name) | .tcp.available and .tcp.modules[0].name == "lo"
    and (.sm | .available == false and .modules == [] and (.reason | test("btl")))'
  expect_json info.out '.params | INDEX(.name) | .btl.value == "^openib,sm"
    and .bml_progress_thread.value == false
    and (.btl_tcp_eager_limit | .value == 32768 and .default > 0 and .source == "site.conf:2")'
  expect_json info.out 'all(.params[]; .help != "")'
  expect_no_text info.err .
}

case_the_text_is_short_and_the_full_list_is_a_flag_away() {
  two_hosts 2
  run plain --on a "$BML" info --mca btl ^openib
  expect_text plain.out '^bml [0-9.]+ on a$'
  expect_count 2 plain.out '^  tcp:rail[01] +between hosts +198\.18\.[01]\.1'
  expect_text plain.out '^  sm:memory +within this host$'
  expect_text plain.out '^  tcp:lo +standby within this host '
  expect_text plain.out '^  openib +not available: left out'
  expect_no_text plain.out 'exclusivity|registration cache'
  (($(wc -l <plain.out) <= 20)) || fail "it does not fit on a screen"

  run none "$BML" info
  expect_text none.out '^  None\.$'
  run changed BML_MCA_bml_suspect_timeout=20ms "$BML" info
  expect_count 1 changed.out '^  (bml|btl|mpi)'
  expect_text changed.out '^  bml_suspect_timeout +20ms +BML_MCA_bml_suspect_timeout \(default 50ms\)$'

  run json "$BML" info --json
  run all "$BML" info --all
  run long "$BML" info --long
  strict_jq json.out -r '.params[].name' >names
  diff names <(sed -n '/^Parameters/,$ s/^  \(\w*\) .*/\1/p' all.out)
  diff names <(sed -n 's/^\(\w*\) = .*/\1/p' long.out)
  expect_text none.out "all lists all $(wc -l <names),"
  expect_text all.out '^  tcp:lo .*exclusivity 100'
  expect_text long.out '^  tcp:lo .*exclusivity 100'
}

case_one_parameter_is_explained_or_suggested() {
  run text BML_MCA_bml_suspect_timeout=20ms "$BML" info --param bml_suspect_timeout
  expect_text text.out '^bml_suspect_timeout = 20ms$'
  expect_text text.out 'BML_MCA_bml_suspect_timeout \(default 50ms\)'
  run json "$BML" info --param btl --json
  expect_json json.out '[.params[].name] == ["btl"]'
  run_expecting 2 typo "$BML" info --param bml_suspect_timout
  expect_text typo.err 'did you mean bml_suspect_timeout'
}

case_an_open_mpi_name_is_unused_and_a_typo_is_a_warning() {
  local settings=(--mca btl_openib_use_eager_rdma 1 --mca btl_tcp_eagre_limit 1k)
  run text "$BML" info "${settings[@]}"
  expect_text text.out '^  btl_openib_use_eager_rdma +1 '
  expect_count 1 text.err .
  expect_text text.err '^bml: warning: .*btl_tcp_eager_limit'
  run json "$BML" info --json "${settings[@]}"
  expect_json json.out '[.unused[].name] == ["btl_openib_use_eager_rdma"]'
  run quiet "$BML" info "${settings[@]}" --mca btl_base_verbose -1
  expect_no_text quiet.err .
}

case_bad_parameters_are_status_2() {
  echo 'btl_tcp_eager_limit = banana' >bad.conf
  run_expecting 2 value "$BML" info --tune bad.conf
  expect_text value.err '^bml: error: bad.conf:1'
  run_expecting 2 file "$BML" info --tune absent.conf
  run_expecting 2 transport "$BML" info --mca btl tpc
  expect_no_text transport.out .
}

case_a_value_cannot_drive_the_terminal() {
  run info "$BML" info --mca btl_openib_use_eager_rdma $'\e[2J'
  expect_text info.out 'u\{1b\}'
  expect_no_text info.out $'\e'
}

case_a_low_descriptor_limit_is_diagnosed() {
  run json prlimit --nofile=200 "$BML" info --json
  expect_json json.out 'any(.diagnosis[]; .kind == "descriptors")'
  run text prlimit --nofile=200 "$BML" info
  expect_text text.out 'descriptor limit is 200'
}

case_a_selection_without_a_standby_is_diagnosed() {
  two_hosts 2
  run both --on a "$BML" info --json --mca btl tcp,self
  expect_json both.out 'any(.diagnosis[]; .kind == "no_standby") | not'
  run one --on a "$BML" info --json --mca btl tcp,self --mca btl_tcp_if_include rail1
  expect_json one.out 'any(.diagnosis[]; .kind == "no_standby" and (.problem | test("tcp:rail1")))'
}

case_an_interface_that_is_down_is_diagnosed() {
  two_hosts 2
  ip -n a link set rail1 down
  run info ip netns exec a "$BML" info --json
  expect_json info.out '[.diagnosis[] | select(.kind == "port_down") | .problem | test("rail1")] == [true]'
}

# The device is a mock of the kernel's files, which is all that the diagnosis reads.
case_an_rdma_device_is_diagnosed() {
  need_namespaces
  mount -t tmpfs tmpfs /sys/class
  mkdir -p /sys/class/infiniband/mock0/ports/{1,2}
  echo '4: ACTIVE' >/sys/class/infiniband/mock0/ports/1/state
  echo '1: DOWN' >/sys/class/infiniband/mock0/ports/2/state
  run info prlimit --memlock=65536 setpriv --bounding-set -ipc_lock --inh-caps -ipc_lock "$BML" info --json
  expect_json info.out '[.diagnosis[].kind][:3] == ["locked_memory", "no_address", "port_down"]'
}

# mock FILE TEXT..., under /sys/class/infiniband
mock() {
  while (($#)); do
    mkdir -p "/sys/class/infiniband/${1%/*}"
    echo "$2" >"/sys/class/infiniband/$1"
    shift 2
  done
}

case_efa_is_said_to_lack_reliable_connections() {
  need_namespaces
  mount -t tmpfs tmpfs /sys/class
  mock efa_0/ports/1/state '4: ACTIVE' efa_0/device/vendor 0x1d0f rdmap0s6/ports/1/state '4: ACTIVE'
  mkdir /sys/class/infiniband/rdmap0s6/device
  ln -s ../../bus/pci/drivers/efa /sys/class/infiniband/rdmap0s6/device/driver
  run info prlimit --memlock=65536 setpriv --bounding-set -ipc_lock --inh-caps -ipc_lock "$BML" info --json
  expect_json info.out '[.diagnosis[] | select(.kind != "descriptors")] | length == 2
    and all(.kind == "no_reliable_connections" and (.remedy | test("will use tcp"))
      and (tojson | test("IPoIB|address") | not))'
  run_expecting 1 qualify "$BML" qualify -n 2
  expect_text qualify.err 'no RDMA port to test: .*EFA adapter, which has no reliable connections'
}

case_each_roce_port_has_a_traffic_class() {
  need_namespaces
  mount -t tmpfs tmpfs /sys/class
  mount -t tmpfs tmpfs /sys/kernel
  local device
  for device in forced hidden ib iwarp system; do
    mock $device/node_type '1: CA' $device/ports/1/link_layer Ethernet
  done
  mock ib/ports/1/link_layer InfiniBand iwarp/node_type '4: RNIC'
  mock forced/tc/1/traffic_class 'Global tclass=160' system/tc/1/traffic_class ''
  mkdir -p /sys/kernel/config/rdma_cm/system/ports/1
  echo 96 >/sys/kernel/config/rdma_cm/system/ports/1/default_roce_tos
  run default "$BML" info --json
  expect_json default.out '.traffic_classes | map([.port, .value, .source])
    == [["forced:1", 160, "device"], ["hidden:1", null, "system"], ["system:1", 96, "system"]]'
  run chosen "$BML" info --json --mca btl_openib_connect_rdmacm_tos 106
  expect_json chosen.out '.traffic_classes | map([.value, .source])
    == [[160, "device"], [106, "parameter"], [106, "parameter"]]'
  run text "$BML" info
  expect_text text.out '^  system:1 +96 +the system.s default_roce_tos$'
  expect_text text.out 'lossless.*UCX uses 106'
}

case_env_finds_the_provider_and_quotes_its_folder() {
  local prefix="$PWD/it's a \$(prefix)"
  mkdir -p "$prefix"/{bin,lib/libfabric}
  cp "$BML" "$prefix/bin/bml"
  run_expecting 2 absent "$prefix/bin/bml" env openmpi
  expect_text absent.err 'libbml-fi.so is not in'
  touch "$prefix/lib/libfabric/libbml-fi.so"
  eval "$("$prefix/bin/bml" env openmpi)"
  [[ $(printenv FI_PROVIDER_PATH) == "$prefix/lib/libfabric" ]] || fail "the path was misquoted"
  [[ $(printenv OMPI_MCA_mtl) == ofi ]] || fail "Open MPI was not sent to libfabric"
  touch "$prefix/bin/libbml-fi.so"
  run beside "$prefix/bin/bml" env mpich
  expect_text beside.out "FI_PROVIDER_PATH=.*/bin'$"
  expect_text beside.out '^export MPIR_CVAR_NOLOCAL=1$'
}

case_completions_and_the_manual_cover_the_options() {
  run bash "$BML" completions bash
  bash -n bash.out
  expect_text bash.out '--seconds'
  run manual "$BML" manual
  expect_text manual.out '^\.TH bml 1'
  expect_text manual.out 'idle\\-peers'
}

case_a_full_disk_is_an_error_and_a_closed_pipe_is_not() {
  ! "$BML" info >/dev/full 2>full.err || fail "a lost result counted as success"
  expect_text full.err 'cannot write to standard output'
  "$BML" info --long | true
}

run_cases "$@"
