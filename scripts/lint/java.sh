#!/usr/bin/env bash
# Compiles the Java examples against Kafka's client, with every warning an error.
set -euo pipefail

classes=$(mktemp -d)
trap 'rm -rf "$classes"' EXIT
client=(target/tools/kafka/kafka-clients-*.jar)

find examples -name '*.java' -exec javac -Xlint:all -Werror -cp "${client[0]}" -d "$classes" {} +
