#!/usr/bin/env bash
# Unpacks Debian's prometheus and promtool into target/tools/prometheus. Installing the package would start a service.
set -euo pipefail

prefix=$PWD/target/tools/prometheus
[[ -x $prefix/usr/bin/prometheus && -x $prefix/usr/bin/promtool ]] && exit 0

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

apt=(apt-get -qq -o "APT::Sandbox::User=$(id -un)")
if ! "${apt[@]}" download prometheus; then
    # The machine's package lists are empty or stale, and only root can update them: fetch our own.
    mkdir -p lists/partial
    apt+=(-o "Dir::State::Lists=$work/lists" -o "Dir::Cache=$work")
    "${apt[@]}" update || true # one unreachable source must not stop the others
    "${apt[@]}" download prometheus
fi

mkdir -p "$prefix"
dpkg-deb --extract prometheus_*.deb "$prefix"
