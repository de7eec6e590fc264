# yaml-language-server: $schema=schema.json
#
# The settings, with their defaults. Only brokers, group, topics and url are required.
# A variable goes over the file: OUTRIGGER__WORKERS__CONCURRENCY=128

kafka:
  brokers: [localhost:9092]
  group: orders-service
  topics: [orders] # a name that starts with ^ is a pattern
  start_from: earliest # or latest; for a new group only
  protocol: classic # or consumer (KIP-848, Kafka 4)
  assignor: cooperative-sticky # range or roundrobin, to take over a group that uses one
  # tls:
  #   ca_file: /etc/kafka/ca.pem
  #   cert_file: /etc/kafka/client.pem
  #   key_file: /etc/kafka/client.key
  # sasl:
  #   mechanism: SCRAM-SHA-512
  #   username: orders
  #   password_file: /etc/kafka/password
  # properties: # librdkafka's own
  #   session.timeout.ms: 45000

app:
  url: http://127.0.0.1:8080/events
  # ready_url: http://127.0.0.1:8080/ready # join the group only once this answers 2xx
  # socket: /run/app/http.sock # reach the URL through a Unix socket
  timeout: 30s # for the whole exchange
  max_in_flight_size: 64MiB
  format: raw # json for batches, or cloudevents
  content_type: application/json # for records that name none
  # headers:
  #   authorization: Bearer TOKEN
  batch: # for the json format
    max_records: 100
    max_size: 1MiB
    linger: 0ms
  # routes: # the first match decides
  #   - headers: {type: heartbeat}
  #     drop: true
  #   - topic: refunds
  #     url: http://127.0.0.1:8080/refunds

workers:
  concurrency: 64 # a ceiling; the working limit adapts to the app
  threads: 1
  ordering: key # or partition, or none
  # rate_limit: 500 # records a second
  paused: false

retry:
  attempts: 10
  backoff: 500ms
  # max_backoff: 30s # or retry.backoff, if that is longer
  outage_after: 10 # first tries that fail in a row; then the app counts as down

# Without this, nothing is given up: a failing record holds its key until it is mended or skipped.
# dead_letter:
#   topic: orders-dead-letters

# The body of the app's success is written to a topic.
# reply:
#   topic: orders-priced
#   exactly_once: true # in one transaction with the commit

payload:
  # encoding: gzip # for producers that write no content-encoding header
  max_size: 1GiB # of one message, joined or decompressed
  chunks:
    format: outrigger # linkedin, silverback, spring, nifi, or a header mapping
    timeout: 10m

# Avro, Protobuf and JSON Schema values reach the app as JSON.
# schemas:
#   url: http://registry:8081
#   keys: false # decode framed keys too
#   longs: number # or string, for JavaScript

buffer:
  size: 16MiB
  # spill_dir: /var/spill # the temp folder if unset
  spill_size: 4GiB

commit:
  interval: 1s

# drain:
#   timeout: 35s # app.timeout plus 5s if unset

admin:
  listen: "[::]:9464" # IPv6 and IPv4

publish: # for publish.listen, replies and the produce command
  # listen: 127.0.0.1:9465
  encoding: auto # compresses only what does not fit one record; or none, or a codec
  level: 5
  min_size: 4096 # for a named codec

log:
  level: info
  # format: json # text on a terminal, else json
