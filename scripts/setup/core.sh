#!/usr/bin/env bash
# Installs the tests' Python packages and the jars of a new and an old Apache Kafka under target/tools.
set -euo pipefail
source scripts/tools.sh

tools=target/tools
mkdir -p "$tools"

if ! cat tests/requirements/*.txt | cmp -s - "$tools/venv/installed"; then
  [ -x "$tools/venv/bin/pip" ] || python3 -m venv "$tools/venv"
  requirements=()
  for file in tests/requirements/*.txt; do requirements+=(--requirement "$file"); done
  "$tools/venv/bin/pip" install --quiet --disable-pip-version-check --no-compile "${requirements[@]}"
  cat tests/requirements/*.txt >"$tools/venv/installed"
fi

install_jars() {
  local pom=$1 directory=$2
  if ! cmp -s "$pom" "$directory/installed"; then
    rm -rf "$directory"
    mvn --quiet --batch-mode --file "$pom" \
      org.apache.maven.plugins:maven-dependency-plugin:3.11.0:copy-dependencies -DoutputDirectory="$PWD/$directory"
    cp "$pom" "$directory/installed"
  fi
}

install_jars tests/kafka/pom.xml "$tools/kafka"
install_jars tests/kafka/old/pom.xml "$tools/old-kafka"

if ! cmp -s tests/kafka/AskingValidator.java "$tools/kafka/validator.java"; then
  javac -proc:none -Xlint:all,-path -Werror -cp "$tools/kafka/*" -d "$tools/kafka/classes" tests/kafka/AskingValidator.java
  # Java archives classes only from jars.
  jar --create --file "$tools/kafka/validator.jar" -C "$tools/kafka/classes" .
  rm -f "$tools/kafka/classes.jsa"
  cp tests/kafka/AskingValidator.java "$tools/kafka/validator.java"
fi

[ -e "$tools/kafka/classes.jsa" ] || PYTHONPATH=tests "$tools/venv/bin/python" -m harness.class_archive
