#!/usr/bin/env bash
# Installs RocketMQ's and Pulsar's compressors, and the program that calls them, into target/tools/codecs.
set -euo pipefail
source scripts/tools.sh

codecs=$PWD/target/tools/codecs
sources=(tests/codecs/pom.xml tests/codecs/Compress.java)

if ! cat "${sources[@]}" | cmp -s - "$codecs/installed"; then
  rm -rf "$codecs"
  mvn --quiet --batch-mode --file tests/codecs/pom.xml \
    org.apache.maven.plugins:maven-dependency-plugin:3.11.0:copy-dependencies -DoutputDirectory="$codecs"
  javac -Xlint:all -Werror -cp "$codecs/*" -d "$codecs" tests/codecs/Compress.java
  cat "${sources[@]}" >"$codecs/installed"
fi
