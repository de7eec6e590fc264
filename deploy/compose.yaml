# Kafka, an example app and the sidecar, for a laptop. See docs/recipes.md.
name: outrigger

services:
  kafka:
    image: apache/kafka:4.4.0
    ports: ["127.0.0.1:9092:9092"]
    environment:
      KAFKA_NODE_ID: "1"
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:29093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      # Programs on the laptop reach it at localhost:9092, and containers at kafka:29092.
      KAFKA_LISTENERS: LAPTOP://:9092,CONTAINERS://:29092,CONTROLLER://:29093
      KAFKA_ADVERTISED_LISTENERS: LAPTOP://localhost:9092,CONTAINERS://kafka:29092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: LAPTOP:PLAINTEXT,CONTAINERS:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: CONTAINERS
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: "1"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: "0"
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:29092", --list]
      start_period: 2m
      start_interval: 2s
      interval: 10m

  topics:
    image: apache/kafka:4.4.0
    depends_on:
      kafka: {condition: service_healthy}
    entrypoint: [sh, -ec]
    command:
      - |
        for topic in orders orders-dead-letters; do
          /opt/kafka/bin/kafka-topics.sh --bootstrap-server kafka:29092 --create --if-not-exists --topic $$topic --partitions 3
        done

  # Put your own app here. Restart it with `docker compose restart app`, which restarts the sidecar too.
  app:
    image: node:26-alpine
    init: true
    command: [node, /apps/app.mjs]
    volumes: ["../examples/apps:/apps:ro"]
    # The sidecar shares this container's network, as in a pod, so its port for metrics is published here.
    ports: ["127.0.0.1:9464:9464"]

  outrigger:
    build: ..
    network_mode: service:app
    # Compose stops a service before those that it depends on, so the sidecar drains while the app is alive, and the
    # app needs no hook. One that has a pre_stop hook may keep it.
    depends_on:
      app: {condition: service_started, restart: true}
      topics: {condition: service_completed_successfully}
    stop_grace_period: 40s
    environment:
      OUTRIGGER__KAFKA__BROKERS: kafka:29092
      OUTRIGGER__KAFKA__GROUP: orders-service
      OUTRIGGER__KAFKA__TOPICS: orders
      OUTRIGGER__DEAD_LETTER__TOPIC: orders-dead-letters
      OUTRIGGER__APP__URL: http://127.0.0.1:8080/events
