#!/usr/bin/env bash
# Installs Apicurio Registry and its Java serializers under target/tools/registry.
set -euo pipefail
source scripts/tools.sh

prefix=$PWD/target/tools/registry
sources=(tests/registry/pom.xml tests/registry/Serdes.java)
plugin=org.apache.maven.plugins:maven-dependency-plugin:3.11.0

if ! cat "${sources[@]}" | cmp -s - "$prefix/installed"; then
  rm -rf "$prefix"
  mvn --quiet --batch-mode --file tests/registry/pom.xml $plugin:copy-dependencies -DoutputDirectory="$prefix/serializers"
  mvn --quiet --batch-mode --file tests/registry/pom.xml $plugin:copy -DoutputDirectory="$prefix" \
    -Dartifact=io.apicurio:apicurio-registry-app:2.3.1.Final:tar.gz:all
  tar --extract --file "$prefix"/*.tar.gz --directory "$prefix"
  javac -proc:none -Xlint:all,-path -Werror -cp "$prefix/serializers/*" -d "$prefix/serializers" tests/registry/Serdes.java
  cat "${sources[@]}" >"$prefix/installed"
fi
