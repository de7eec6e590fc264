#!/usr/bin/env bash
# Installs the tests' Python packages and Apache Kafka's jars under target/tools.
set -euo pipefail

tools=target/tools
mkdir -p "$tools"

if ! cat tests/requirements/*.txt | cmp -s - "$tools/venv/installed"; then
  [ -x "$tools/venv/bin/pip" ] || python3 -m venv "$tools/venv"
  requirements=()
  for file in tests/requirements/*.txt; do requirements+=(--requirement "$file"); done
  "$tools/venv/bin/pip" install --quiet --disable-pip-version-check --no-compile "${requirements[@]}"
  cat tests/requirements/*.txt >"$tools/venv/installed"
fi

if ! cmp -s tests/kafka/pom.xml "$tools/kafka/installed"; then
  rm -rf "$tools/kafka"
  mvn --quiet --batch-mode --file tests/kafka/pom.xml \
    org.apache.maven.plugins:maven-dependency-plugin:3.11.0:copy-dependencies -DoutputDirectory="$PWD/$tools/kafka"
  cp tests/kafka/pom.xml "$tools/kafka/installed"
fi
