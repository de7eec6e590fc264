apiVersion: v2
name: outrigger-app
description: Any HTTP app as a Kafka consumer, with the Outrigger sidecar
type: application
version: 0.1.0
appVersion: 0.1.0
# Native sidecars are on by default from 1.29.
kubeVersion: ">=1.29.0-0"
dependencies:
  # It lies in charts/, so there is nothing to fetch.
  # It has no `condition`, which would take its named templates away; they read outrigger.enabled themselves.
  - name: outrigger
    version: 0.1.0
