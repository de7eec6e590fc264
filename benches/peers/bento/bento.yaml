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
    # Batching here costs a quarter of the CPU of batching at the output.
    batching: ${BATCHING}
pipeline: {processors: ${PROCESSORS}}
output:
  http_client:
    url: "${URL}"
    timeout: 30s
    max_in_flight: ${CONCURRENCY}
    headers: {content-type: application/json}
    metadata: {include_patterns: ["^kafka_(topic|partition|offset|key)$"]}
