#!/usr/bin/env bash
# Checks the format of all Go files, and vets each module and each one-file program.
set -euo pipefail

unformatted=$(find benches examples tests -name '*.go' -exec gofmt -l {} +)
if [ -n "$unformatted" ]; then
  printf 'Run gofmt on:\n%s\n' "$unformatted" >&2
  exit 1
fi

# Vetting Dapr and Bento would download and compile all their dependencies.
find benches examples tests -name go.mod -not -path 'benches/peers/dapr/*' -not -path 'benches/peers/bento/*' |
  while read -r module; do
    go -C "$(dirname "$module")" vet ./...
  done

for program in examples/apps/*.go tests/servers/*.go; do
  go vet "$program"
done
