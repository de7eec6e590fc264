#!/usr/bin/env bash
# Installs promtool, which conda-forge lacks, as target/tools/promtool.
set -euo pipefail
source scripts/tools.sh

promtool=$PWD/target/tools/promtool
[ ! -x "$promtool" ] || exit 0

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

# The package is only unpacked, since installing it would start a service.
from_debian() {
  local apt=(apt-get -qq -o "APT::Sandbox::User=$(id -un)")
  if ! "${apt[@]}" download prometheus; then
    # The machine's package lists are empty or stale, and only root can update them: fetch our own.
    mkdir -p lists/partial
    apt+=(-o "Dir::State::Lists=$work/lists" -o "Dir::Cache=$work")
    "${apt[@]}" update || true # one unreachable source must not stop the others
    "${apt[@]}" download prometheus
  fi
  dpkg-deb --extract prometheus_*.deb . && cp usr/bin/promtool "$promtool"
}

# This takes minutes.
from_source() {
  go mod init promtool
  go get github.com/prometheus/prometheus/cmd/promtool@v0.316.0 2>get.log || cat get.log
  go build -tags remove_all_sd -o "$promtool" github.com/prometheus/prometheus/cmd/promtool
}

if ! command -v apt-get >/dev/null || ! from_debian; then
  from_source
fi
