# The least that the outrigger-app chart needs.
app:
  image: orders-service:1.0
outrigger:
  image: outrigger:0.1.0
  settings:
    kafka:
      brokers: [kafka:9092]
      group: orders-service
      topics: [orders]
    app:
      url: http://127.0.0.1:8080/events
