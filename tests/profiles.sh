# shellcheck shell=bash
# Models of real adapters, for the guest's scenarios: see docs/internals/adapter-models.md.
# Source it after lib.sh.

# model PROFILE[,PROFILE...]: applies to all that the case starts from now on. An empty list only
# counts. `efa` changes sysfs for the devices that exist already.
model() {
  local library=$BML_BIN/libverbs-model.so
  [[ $(LD_TRACE_LOADED_OBJECTS=1 "$BML") == *libibverbs.so* ]] ||
    skip "adapter models need the feature openib, without openib-dlopen"
  [[ -e $library ]] || skip "$library is missing; \`make shim\` builds it"
  [[ ,$1, != *,efa,* ]] || efa_sysfs
  [[ ${LD_PRELOAD:-} == *"$library"* ]] || export LD_PRELOAD=$library${LD_PRELOAD:+:$LD_PRELOAD}
  export VERBS_PROFILE=$1 VERBS_COUNTS=$PWD
}

# eight_ports [NODE]: devices 0 to 7, as four adapters with two ports each. Ports 0 to 3 are on NUMA
# node 0 and the rest on node 1. NODE (default 0) has the guest's processors.
eight_ports() {
  local home=${1:-0} port node links='' devices='' folders=() cpus=() maps=() real
  for port in {1..7}; do
    links+="link add d$port up type dummy"$'\n'"address add 198.19.$port.1/24 dev d$port"$'\n'
    devices+="link add $RDMA_DRIVER$port type $RDMA_DRIVER netdev d$port"$'\n'
  done
  ip -batch - <<<"$links"
  rdma -b - <<<"$devices"

  read -r real </sys/devices/system/cpu/online
  real=$((${real##*-} + 1))
  cpus[home]=0-$((real - 1)) cpus[1 - home]=$real-$((2 * real - 1))
  maps[home]=$(((1 << real) - 1)) maps[1 - home]=$((maps[home] << real))

  begin_sysfs
  for port in {0..7}; do
    node=$((port / 4))
    printf -v "folders[port]" '%s/devices/pci0000:%d0/0000:%d0:0%d.0/0000:%d%d:00.%d' "$SYSFS" \
      $((node * 8)) $((node * 8)) $((port / 2 % 2 + 1)) $((node * 8)) $((port / 2 % 2 + 1)) $((port % 2))
  done
  mkdir -p "${folders[@]}" "$SYSFS"/node/node{0,1} "$SYSFS/class/$RDMA_DRIVER"{0..7}
  for port in {0..7}; do
    echo $((port / 4)) >"${folders[port]}/numa_node"
    echo "${cpus[port / 4]}" >"${folders[port]}/local_cpulist"
    attach_device "$RDMA_DRIVER$port" "${folders[port]}"
  done
  for node in 0 1; do
    echo "${cpus[node]}" >"$SYSFS/node/node$node/cpulist"
    printf '%x\n' "${maps[node]}" >"$SYSFS/node/node$node/cpumap"
    echo $((node ? 21 : 10)) $((node ? 10 : 21)) >"$SYSFS/node/node$node/distance"
  done
  echo 0-1 >"$SYSFS/node/online"
  echo 0-1 >"$SYSFS/node/possible"
  cover /sys/devices/system/node "$SYSFS/node"
  end_sysfs
}

efa_sysfs() {
  local path name folder slot=16
  begin_sysfs
  echo '7: unspecified' >"$SYSFS/node_type"
  echo Unknown >"$SYSFS/link_layer"
  for path in /sys/class/infiniband/*; do
    name=${path##*/} folder=$SYSFS/devices/pci0000:00/0000:00:$((slot++)).0
    mkdir -p "$folder" "$SYSFS/class/$name" "$SYSFS/drivers/efa"
    echo 0x1d0f >"$folder/vendor"
    echo 0xefa0 >"$folder/device"
    ln -s "$SYSFS/drivers/efa" "$folder/driver"
    cover "$SYSFS/real/class/infiniband/$name/node_type" "$SYSFS/node_type"
    cover "$SYSFS/real/class/infiniband/$name/ports/1/link_layer" "$SYSFS/link_layer"
    attach_device "$name" "$folder"
  done
  end_sysfs
}

# Programs are slow to start in the guest, so the mounts are listed and then made by one.
# $SYSFS/real shows what they cover.
begin_sysfs() {
  need_namespaces
  SYSFS=$CASE_DIR/.sys$SRANDOM
  mkdir -p "$SYSFS/real"
  mount --bind /sys "$SYSFS/real"
}
cover() { echo "$2 $1 none bind" >>"$SYSFS/mounts"; }
end_sysfs() { mount --all --fstab "$SYSFS/mounts"; }

# attach_device NAME FOLDER: sysfs takes no new entries, so the device's folder is covered by one
# with links to the old entries, and `device` besides.
attach_device() {
  ln -s "$SYSFS/real/class/infiniband/$1"/* "$SYSFS/class/$1"
  ln -sfn "$2" "$SYSFS/class/$1/device"
  cover "/sys/class/infiniband/$1" "$SYSFS/class/$1"
}
