apiVersion: v2
name: outrigger
description: Named templates that add the Outrigger sidecar to another chart's pods
type: library
version: 0.1.0
appVersion: 0.1.0
