# Dapr does not expand variables here: fill them in before it starts.
apiVersion: dapr.io/v1alpha1
kind: Component
metadata: {name: kafka}
spec:
  type: pubsub.kafka
  version: v1
  metadata:
    - {name: brokers, value: "${BROKERS}"}
    - {name: consumerGroup, value: "${GROUP}"}
    - {name: authType, value: none}
    - {name: initialOffset, value: oldest}
    - {name: sessionTimeout, value: 6s}
    - {name: heartbeatInterval, value: 1s}
    - {name: version, value: 3.6.0}
---
apiVersion: dapr.io/v2alpha1
kind: Subscription
metadata: {name: events}
spec:
  pubsubname: kafka
  topic: ${TOPIC}
  routes: {default: "${ROUTE}"}
  # In bulk, raw payloads spare it the parsing of each record.
  metadata: {rawPayload: "${BULK}"}
  bulkSubscribe: {enabled: ${BULK}, maxMessagesCount: ${BATCH}, maxAwaitDurationMs: 100}
