#!/usr/bin/env bash
# Checks the syntax of all JavaScript files.
set -euo pipefail

find benches examples tests -name node_modules -prune -o \( -name '*.js' -o -name '*.[cm]js' \) -print0 |
  xargs -0 -n 1 node --check
