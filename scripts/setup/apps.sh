#!/usr/bin/env bash
# Installs the Node packages and builds the Go and Java apps that the tests deliver to, under target/tools/apps.
set -euo pipefail
source scripts/tools.sh

prefix=$PWD/target/tools/apps
mkdir -p "$prefix"

if ! cmp -s tests/servers/package-lock.json "$prefix/installed"; then
  cp tests/servers/package.json tests/servers/package-lock.json "$prefix"
  npm ci --prefix "$prefix" --silent --no-audit --no-fund --ignore-scripts
  cp tests/servers/package-lock.json "$prefix/installed"
fi

go build -o "$prefix/example" examples/apps/app.go
go build -o "$prefix/go_app" tests/servers/go_app.go
go -C tests/servers/cloudevents build -buildvcs=false -o "$prefix/cloudevents_go_app" .

java=$prefix/cloudevents_java
sources=(tests/servers/cloudevents/pom.xml tests/servers/cloudevents/JavaApp.java)

if ! cat "${sources[@]}" | cmp -s - "$java/installed"; then
  rm -rf "$java"
  mvn --quiet --batch-mode --file tests/servers/cloudevents/pom.xml \
    org.apache.maven.plugins:maven-dependency-plugin:3.11.0:copy-dependencies -DoutputDirectory="$java"
  javac -Xlint:all -Werror -cp "$java/*" -d "$java" tests/servers/cloudevents/JavaApp.java
  cat "${sources[@]}" >"$java/installed"
fi
