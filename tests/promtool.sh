# shellcheck shell=bash
# Fetches Prometheus's checker. Source it after outside.sh.

PROMTOOL=${PROMTOOL:-$RUNTIMES/promtool/promtool}

# Installing the package would start a server, so only this program is taken from it.
unpack_promtool() {
  timeout 300 apt-get -qq -o APT::Sandbox::User="$(id -un)" download prometheus
  dpkg-deb --fsys-tarfile prometheus_*.deb | tar -x --no-same-owner --strip-components 3 ./usr/bin/promtool
  rm prometheus_*.deb
}

# Call it before entering a namespace, which has no network.
fetch_promtool() {
  [[ ${1:-} == --inside || -x $PROMTOOL ]] || ! command -v apt-get >/dev/null ||
    once "$RUNTIMES/promtool" unpack_promtool
}
