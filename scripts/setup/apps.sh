#!/usr/bin/env bash
# Installs Express and builds the Go apps that the tests deliver to, under target/tools/apps.
set -euo pipefail

prefix=target/tools/apps
mkdir -p "$prefix"

if ! cmp -s tests/servers/package-lock.json "$prefix/installed"; then
  cp tests/servers/package.json tests/servers/package-lock.json "$prefix"
  npm ci --prefix "$prefix" --silent --no-audit --no-fund --ignore-scripts
  cp tests/servers/package-lock.json "$prefix/installed"
fi

go build -o "$prefix/example" examples/apps/app.go
go build -o "$prefix/go_app" tests/servers/go_app.go
