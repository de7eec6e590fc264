# For `promtool test rules`. Each case lists all that fires, so it also shows which alerts keep quiet.
rule_files: [../../helm/outrigger-app/charts/outrigger/files/alerts.yaml]
tests:
  - name: a stalled commit fires; a moving one, an idle one and a late record on a quiet partition do not
    interval: 1m
    input_series:
      - {series: 'outrigger_lag_records{job="j", instance="a", topic="t", partition="0"}', values: 0 1+9x20}
      - {series: 'outrigger_committed_offset{job="j", instance="a", topic="t", partition="0"}', values: 7x20}
      - {series: 'outrigger_lag_records{job="j", instance="a", topic="t", partition="1"}', values: 900x20}
      - {series: 'outrigger_committed_offset{job="j", instance="a", topic="t", partition="1"}', values: 0+1x20}
      - {series: 'outrigger_lag_records{job="j", instance="a", topic="t", partition="2"}', values: 0x20}
      - {series: 'outrigger_committed_offset{job="j", instance="a", topic="t", partition="2"}', values: 7x20}
      - {series: 'outrigger_lag_records{job="j", instance="a", topic="t", partition="3"}', values: 0x13 1x6}
      - {series: 'outrigger_committed_offset{job="j", instance="a", topic="t", partition="3"}', values: 7x20}
      - {series: 'outrigger_app_available{job="j", instance="a", url="u"}', values: 1x20}
      - {series: 'outrigger_kafka_available{job="j", instance="a"}', values: 1x20}
    promql_expr_test:
      - {expr: &firing 'sum without (job, severity) (ALERTS{alertstate="firing"})', eval_time: 9m, exp_samples: []}
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - labels: '{alertname="OutriggerCommitStalled", alertstate="firing", instance="a", topic="t", partition="0"}'
            value: 1

  - name: a long outage fires alone, and a restart of the app does not
    interval: 1m
    input_series:
      - {series: 'outrigger_app_available{job="j", instance="a", url="u"}', values: 0x20}
      - {series: 'outrigger_group_joined{job="j", instance="a"}', values: 0x20}
      - {series: 'outrigger_lag_records{job="j", instance="a", topic="t", partition="0"}', values: 9x20}
      - {series: 'outrigger_committed_offset{job="j", instance="a", topic="t", partition="0"}', values: 7x20}
      - {series: 'outrigger_app_available{job="j", instance="b", url="u"}', values: 1x13 0 0 1x4}
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="OutriggerAppOutage", alertstate="firing", instance="a", url="u"}', value: 1}

  - name: a tenth of dead letters fires; a hundredth and an idle topic do not
    interval: 1m
    input_series:
      - {series: 'outrigger_records_settled_total{job="j", topic="bad", outcome="delivered"}', values: 0+90x20}
      - {series: 'outrigger_records_settled_total{job="j", topic="bad", outcome="dead_lettered"}', values: 0+10x20}
      - {series: 'outrigger_records_settled_total{job="j", topic="good", outcome="delivered"}', values: 0+99x20}
      - {series: 'outrigger_records_settled_total{job="j", topic="good", outcome="dead_lettered"}', values: 0+1x20}
      - {series: 'outrigger_records_settled_total{job="j", topic="idle", outcome="dead_lettered"}', values: 5x20}
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="OutriggerDeadLetterShareHigh", alertstate="firing", topic="bad"}', value: 1}

  - name: a lost broker fires alone, and a broker's restart does not
    interval: 1m
    input_series:
      - {series: 'outrigger_kafka_available{job="j", instance="a"}', values: 0x20}
      - {series: 'outrigger_group_joined{job="j", instance="a"}', values: 0x20}
      - {series: 'outrigger_lag_records{job="j", instance="a", topic="t", partition="0"}', values: 9x20}
      - {series: 'outrigger_committed_offset{job="j", instance="a", topic="t", partition="0"}', values: 7x20}
      - {series: 'outrigger_kafka_available{job="j", instance="b"}', values: 1x13 0 0 1x4}
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="OutriggerKafkaUnreachable", alertstate="firing", instance="a"}', value: 1}

  - name: a member that cannot join fires, and a drained one does not
    interval: 1m
    input_series:
      - {series: 'outrigger_group_joined{job="j", instance="a"}', values: 0x20}
      - {series: 'outrigger_draining{job="j", instance="a"}', values: 0x20}
      - {series: 'outrigger_kafka_available{job="j", instance="a"}', values: 1x20}
      - {series: 'outrigger_app_available{job="j", instance="a", url="u"}', values: 1x20}
      - {series: 'outrigger_group_joined{job="j", instance="b"}', values: 0x20}
      - {series: 'outrigger_draining{job="j", instance="b"}', values: 1x20}
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="OutriggerCannotJoin", alertstate="firing", instance="a"}', value: 1}

  - name: expired records fire at once, and for half an hour
    interval: 1m
    input_series:
      - {series: 'outrigger_expired_records_total{job="j", instance="a"}', values: 0x4 300x40}
      - {series: 'outrigger_expired_records_total{job="j", instance="b"}', values: 0x45}
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="OutriggerRecordsExpired", alertstate="firing", instance="a"}', value: 1}
      - {expr: *firing, eval_time: 40m, exp_samples: []}
