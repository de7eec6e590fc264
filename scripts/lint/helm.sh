#!/usr/bin/env bash
set -euo pipefail

helm=target/tools/kubernetes/bin/helm
$helm lint --strict --quiet helm/outrigger-app/charts/outrigger
$helm lint --strict --quiet helm/outrigger-app --values helm/example-values.yaml --values tests/kubernetes/all-values.yaml
