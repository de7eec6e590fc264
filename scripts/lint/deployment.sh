#!/usr/bin/env bash
# Checks the compose file and the workflow.
set -euo pipefail

target/tools/linters/bin/docker-compose --file deploy/compose.yaml config --quiet
target/tools/linters/bin/actionlint .github/workflows/*.yaml
