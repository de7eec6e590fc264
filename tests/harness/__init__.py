"""What the black-box tests and the benchmark share: real Kafka, a test app, and the binary under test."""
