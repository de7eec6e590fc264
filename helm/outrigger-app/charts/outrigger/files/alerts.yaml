# A Prometheus rule file. The chart's PrometheusRule replaces each job matcher with its release's selector.
groups:
  - name: outrigger
    rules:
      # An outage and a lost broker stall every partition, and have alerts of their own.
      - alert: OutriggerCommitStalled
        expr: |
          (outrigger_lag_records{job!=""} > 0 and changes(outrigger_committed_offset{job!=""}[5m]) == 0)
          unless on (job, instance) outrigger_app_available{job!=""} == 0
          unless on (job, instance) outrigger_kafka_available{job!=""} == 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "The commit of {{ $labels.topic }}/{{ $labels.partition }} does not move."
          description: Run `outrigger status` in the pod to see the record that holds it. Mend the cause, or skip it.

      - alert: OutriggerAppOutage
        expr: outrigger_app_available{job!=""} == 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.url }} is down or turns every message away."
          description: The backlog waits in Kafka. Mend or roll back the app; delivery resumes by itself.

      - alert: OutriggerDeadLetterShareHigh
        expr: |
          sum by (namespace, job, topic) (rate(outrigger_records_settled_total{job!="", outcome="dead_lettered"}[10m]))
          / sum by (namespace, job, topic) (rate(outrigger_records_settled_total{job!=""}[10m]))
          > 0.05
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value | humanizePercentage }} of the records of {{ $labels.topic }} become dead letters."
          description: Run `outrigger dead-letters list` for the reasons. Mend the cause, then replay them.

      - alert: OutriggerKafkaUnreachable
        expr: outrigger_kafka_available{job!=""} == 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} reaches no Kafka broker."
          description: Run `outrigger check --connect` in the pod to tell a network fault from a failed login.

      # A member stays out on purpose after a drain, and until its app is up.
      - alert: OutriggerCannotJoin
        expr: |
          outrigger_group_joined{job!=""} == 0
          unless on (job, instance) outrigger_draining{job!=""} == 1
          unless on (job, instance) outrigger_app_available{job!=""} == 0
          unless on (job, instance) outrigger_kafka_available{job!=""} == 0
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} reaches Kafka but is not in its consumer group."
          description: Run `outrigger check --connect` in the pod. It names a refused assignor or a missing right.

      - alert: OutriggerRecordsExpired
        expr: increase(outrigger_expired_records_total{job!=""}[30m]) > 0
        labels:
          severity: critical
        annotations:
          summary: "Retention deleted records before {{ $labels.instance }} had read them."
          description: The log names the offsets. Have them sent again, and lengthen the topic's retention.
