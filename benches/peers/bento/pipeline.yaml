# Bento has no key order: this is unordered, which favours it.
http: {address: "127.0.0.1:${ADMIN_PORT}"}
logger: {level: WARN}
input:
  kafka_franz:
    seed_brokers: ["${BROKERS}"]
    topics: ["${TOPIC}"]
    consumer_group: "${GROUP}"
    auto_offset_reset: earliest
    checkpoint_limit: 4096
pipeline:
  threads: ${CONCURRENCY}
  processors:
    - http:
        url: "${URL}"
        timeout: 30s
        headers: {content-type: application/json}
        metadata: {include_patterns: ["^kafka_(topic|partition|offset|key)$"]}
output:
  kafka_franz:
    seed_brokers: ["${BROKERS}"]
    topic: "${REPLY_TOPIC}"
    key: "${! @kafka_key }"
    compression: none
    max_in_flight: ${CONCURRENCY}
    batching: {count: 256, period: 10ms}
