# A Prometheus rule file. The chart's PrometheusRule replaces each job matcher with its release's selector.
groups:
  - name: outrigger
    rules:
      # An outage and a lost broker stall every partition, and have alerts of their own.
      # A partition that has no commit yet counts as one whose commit does not move.
      - alert: OutriggerCommitStalled
        expr: |
          (outrigger_lag_records{job!=""} > 0 unless changes(outrigger_committed_offset{job!=""}[5m]) > 0)
          unless outrigger_delayed{job!=""} == 1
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

      # increase() misses what was counted before the first scrape, so a series under 10 minutes old counts whole.
      - alert: OutriggerDeadLetterShareHigh
        expr: |
          sum by (namespace, job, topic) (
            (
              last_over_time(outrigger_records_settled_total{job!="", outcome="dead_lettered"}[10m])
              unless last_over_time(outrigger_records_settled_total{job!="", outcome="dead_lettered"}[1d] offset 10m)
            )
            or increase(outrigger_records_settled_total{job!="", outcome="dead_lettered"}[10m])
          )
          / sum by (namespace, job, topic) (
            (
              last_over_time(outrigger_records_settled_total{job!=""}[10m])
              unless last_over_time(outrigger_records_settled_total{job!=""}[1d] offset 10m)
            )
            or increase(outrigger_records_settled_total{job!=""}[10m])
          )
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

      - alert: OutriggerRegistryUnavailable
        expr: outrigger_registry_available{job!=""} == 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} cannot use the schema registry."
          description: Records of new schemas wait. Run `outrigger status` in the pod for the registry's latest answer.

      - alert: OutriggerRepliesStalled
        expr: |
          outrigger_replies_available{job!=""} == 0
          unless on (job, instance) outrigger_kafka_available{job!=""} == 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} cannot write its replies."
          description: The backlog waits in Kafka. Run `outrigger status` in the pod for the latest error.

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

      # A sidecar finds expired records as it starts, often before its first scrape, where increase() misses them.
      # The second part is a count that differs from the one known 30 minutes ago, or had none. It looks back a day so
      # that a gap in scrapes makes no series new; after a longer gap, the age of the process tells.
      # The third part is a restart that reached the same count again.
      - alert: OutriggerRecordsExpired
        expr: |
          increase(outrigger_expired_records_total{job!=""}[30m]) > 0
          or (
            last_over_time(outrigger_expired_records_total{job!=""}[30m]) > 0
            unless last_over_time(outrigger_expired_records_total{job!=""}[30m])
              == last_over_time(outrigger_expired_records_total{job!=""}[1d] offset 30m)
            unless on (job, instance) (
              time() - last_over_time(process_start_time_seconds{job!=""}[30m]) > 86400
              unless on (job, instance) last_over_time(outrigger_expired_records_total{job!=""}[1d] offset 30m)
            )
          )
          or (
            outrigger_expired_records_total{job!=""} > 0
            and on (job, instance)
              process_start_time_seconds{job!=""} != last_over_time(process_start_time_seconds{job!=""}[1d] offset 30m)
          )
        labels:
          severity: critical
        annotations:
          summary: "Retention deleted records before {{ $labels.instance }} had read them."
          description: The log names the offsets. Have them sent again, and lengthen the topic's retention.
