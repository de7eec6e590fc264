# For `promtool test rules`. Each case lists all that fires, so it also shows which alerts keep quiet.
rule_files: [../../helm/outrigger-app/charts/outrigger/files/alerts.yaml]
tests:
  - name: a stalled commit fires; a moving one, an idle one, a delayed one and a late record on a quiet partition do not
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
      - {series: 'outrigger_delayed{job="j", instance="a", topic="t", partition="0"}', values: 0x20}
      - {series: 'outrigger_lag_records{job="j", instance="a", topic="t", partition="4"}', values: 900x20}
      - {series: 'outrigger_committed_offset{job="j", instance="a", topic="t", partition="4"}', values: 7x20}
      - {series: 'outrigger_delayed{job="j", instance="a", topic="t", partition="4"}', values: 1x20}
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

  - name: a registry that stays away fires, and one that restarts does not
    interval: 1m
    input_series:
      - {series: 'outrigger_registry_available{job="j", instance="a"}', values: 0x20}
      - {series: 'outrigger_registry_available{job="j", instance="b"}', values: 1x13 0 0 1x4}
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="OutriggerRegistryUnavailable", alertstate="firing", instance="a"}', value: 1}

  - name: replies that stay unwritten fire, and those of a broker's restart do not
    interval: 1m
    input_series:
      - {series: 'outrigger_replies_available{job="j", instance="a"}', values: 0x20}
      - {series: 'outrigger_replies_available{job="j", instance="b"}', values: 1x13 0 0 1x4}
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="OutriggerRepliesStalled", alertstate="firing", instance="a"}', value: 1}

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

  - name: records that expire before a pod's first scrape fire for half an hour, even if the pod goes
    interval: 1m
    input_series:
      - {series: 'outrigger_expired_records_total{job="j", instance="a"}', values: _x60 300x90}
      - {series: 'process_start_time_seconds{job="j", instance="a"}', values: _x60 3590x90}
      - {series: 'outrigger_expired_records_total{job="j", instance="no-start"}', values: _x60 300x90}
      - {series: 'outrigger_expired_records_total{job="j", instance="gone"}', values: _x60 300 stale}
      - {series: 'outrigger_expired_records_total{job="j", instance="clean"}', values: _x60 0x90}
    promql_expr_test:
      - expr: *firing
        eval_time: 60m
        exp_samples:
          - {labels: '{alertname="OutriggerRecordsExpired", alertstate="firing", instance="a"}', value: 1}
          - {labels: '{alertname="OutriggerRecordsExpired", alertstate="firing", instance="no-start"}', value: 1}
          - {labels: '{alertname="OutriggerRecordsExpired", alertstate="firing", instance="gone"}', value: 1}
      - expr: *firing
        eval_time: 88m
        exp_samples:
          - {labels: '{alertname="OutriggerRecordsExpired", alertstate="firing", instance="a"}', value: 1}
          - {labels: '{alertname="OutriggerRecordsExpired", alertstate="firing", instance="no-start"}', value: 1}
          - {labels: '{alertname="OutriggerRecordsExpired", alertstate="firing", instance="gone"}', value: 1}
      - {expr: *firing, eval_time: 92m, exp_samples: []}
      - {expr: *firing, eval_time: 150m, exp_samples: []}

  - name: records that expire before the first scrape after a restart fire, and a clean restart does not
    interval: 1m
    input_series:
      - {series: 'outrigger_expired_records_total{job="j", instance="fewer"}', values: 300x59 _ 100x60}
      - {series: 'outrigger_expired_records_total{job="j", instance="more"}', values: 300x59 _ 500x60}
      - {series: 'outrigger_expired_records_total{job="j", instance="same"}', values: 300x59 _ 300x60}
      - {series: 'process_start_time_seconds{job="j", instance="same"}', values: 0x59 _ 3650x60}
      - {series: 'outrigger_expired_records_total{job="j", instance="clean"}', values: 300x59 _ 0x60}
      - {series: 'process_start_time_seconds{job="j", instance="clean"}', values: 0x59 _ 3650x60}
    promql_expr_test:
      - {expr: *firing, eval_time: 59m, exp_samples: []}
      - expr: *firing
        eval_time: 61m
        exp_samples:
          - {labels: '{alertname="OutriggerRecordsExpired", alertstate="firing", instance="fewer"}', value: 1}
          - {labels: '{alertname="OutriggerRecordsExpired", alertstate="firing", instance="more"}', value: 1}
          - {labels: '{alertname="OutriggerRecordsExpired", alertstate="firing", instance="same"}', value: 1}
      - expr: *firing
        eval_time: 85m
        exp_samples:
          - {labels: '{alertname="OutriggerRecordsExpired", alertstate="firing", instance="fewer"}', value: 1}
          - {labels: '{alertname="OutriggerRecordsExpired", alertstate="firing", instance="more"}', value: 1}
          - {labels: '{alertname="OutriggerRecordsExpired", alertstate="firing", instance="same"}', value: 1}
      - {expr: *firing, eval_time: 93m, exp_samples: []}

  - name: after a gap in scrapes, only records that expired in the gap fire
    interval: 1m
    input_series:
      - {series: 'outrigger_expired_records_total{job="j", instance="short"}', values: 300x109 stale _x9 300x60}
      - {series: 'outrigger_expired_records_total{job="j", instance="long"}', values: 300x39 stale _x79 300x60}
      - {series: 'process_start_time_seconds{job="j", instance="long"}', values: 0x39 stale _x79 0x60}
      - {series: 'outrigger_expired_records_total{job="j", instance="no-start"}', values: 300x39 stale _x79 300x60}
      - {series: 'outrigger_expired_records_total{job="j", instance="risen"}', values: 300x39 stale _x79 400x60}
    promql_expr_test:
      - {expr: *firing, eval_time: 119m, exp_samples: []}
      - expr: *firing
        eval_time: 120m
        exp_samples:
          - {labels: '{alertname="OutriggerRecordsExpired", alertstate="firing", instance="risen"}', value: 1}
      - expr: *firing
        eval_time: 145m
        exp_samples:
          - {labels: '{alertname="OutriggerRecordsExpired", alertstate="firing", instance="risen"}', value: 1}
      - {expr: *firing, eval_time: 152m, exp_samples: []}

  - name: an old count does not fire after a gap of over a day, and an old process's rise in a shorter gap does
    interval: 5m
    input_series:
      - {series: 'outrigger_expired_records_total{job="j", instance="a"}', values: 300x11 stale _x311 300x12}
      - {series: 'process_start_time_seconds{job="j", instance="a"}', values: 0x11 stale _x311 0x12}
      - {series: 'outrigger_expired_records_total{job="j", instance="risen"}', values: 0x299 stale _x23 300x12}
      - {series: 'process_start_time_seconds{job="j", instance="risen"}', values: 0x299 stale _x23 0x12}
    promql_expr_test:
      - expr: *firing
        eval_time: 27h5m
        exp_samples:
          - {labels: '{alertname="OutriggerRecordsExpired", alertstate="firing", instance="risen"}', value: 1}

  - name: dead letters from before the first scrape count toward the share, as do deliveries
    interval: 1m
    input_series:
      - {series: 'outrigger_records_settled_total{job="j", topic="bad", outcome="delivered"}', values: _x30 900x30}
      - {series: 'outrigger_records_settled_total{job="j", topic="bad", outcome="dead_lettered"}', values: _x30 100x30}
      - {series: 'outrigger_records_settled_total{job="j", topic="good", outcome="delivered"}', values: _x30 9000x30}
      - {series: 'outrigger_records_settled_total{job="j", topic="good", outcome="dead_lettered"}', values: _x30 0 10x29}
      - {series: 'outrigger_records_settled_total{job="j", topic="only", outcome="dead_lettered"}', values: _x30 9x30}
      - {series: 'outrigger_records_settled_total{job="j", topic="late", outcome="delivered"}', values: 0+10x60}
      - {series: 'outrigger_records_settled_total{job="j", topic="late", outcome="dead_lettered"}', values: _x30 100x30}
      - {series: 'outrigger_records_settled_total{job="j", topic="none", outcome="delivered"}', values: _x30 900+10x30}
    promql_expr_test:
      - {expr: *firing, eval_time: 34m, exp_samples: []}
      - expr: *firing
        eval_time: 36m
        exp_samples:
          - {labels: '{alertname="OutriggerDeadLetterShareHigh", alertstate="firing", topic="bad"}', value: 1}
          - {labels: '{alertname="OutriggerDeadLetterShareHigh", alertstate="firing", topic="only"}', value: 1}
          - {labels: '{alertname="OutriggerDeadLetterShareHigh", alertstate="firing", topic="late"}', value: 1}
      - {expr: *firing, eval_time: 42m, exp_samples: []}

  - name: old dead letters do not count again after a gap in scrapes or a restart
    interval: 1m
    input_series:
      - {series: 'outrigger_records_settled_total{job="j", topic="gap", outcome="delivered"}', values: 900x19 stale _x19 900+10x20}
      - {series: 'outrigger_records_settled_total{job="j", topic="gap", outcome="dead_lettered"}', values: 100x19 stale _x19 100x20}
      - {series: 'outrigger_records_settled_total{job="j", topic="restart", outcome="delivered"}', values: 900x39 0+10x20}
      - {series: 'outrigger_records_settled_total{job="j", topic="restart", outcome="dead_lettered"}', values: 100x39 0x20}
    promql_expr_test:
      - {expr: *firing, eval_time: 46m, exp_samples: []}
      - {expr: *firing, eval_time: 55m, exp_samples: []}

  - name: a partition that is stuck from the first scrape fires, with or without a commit or the other series
    interval: 1m
    input_series:
      - {series: 'outrigger_lag_records{job="j", instance="a", topic="t", partition="0"}', values: _x30 9x20}
      - {series: 'outrigger_committed_offset{job="j", instance="a", topic="t", partition="0"}', values: _x30 7x20}
      - {series: 'outrigger_lag_records{job="j", instance="a", topic="t", partition="1"}', values: _x30 9x20}
    promql_expr_test:
      - {expr: *firing, eval_time: 39m, exp_samples: []}
      - expr: *firing
        eval_time: 41m
        exp_samples:
          - labels: '{alertname="OutriggerCommitStalled", alertstate="firing", instance="a", topic="t", partition="0"}'
            value: 1
          - labels: '{alertname="OutriggerCommitStalled", alertstate="firing", instance="a", topic="t", partition="1"}'
            value: 1

  - name: a pod that is in trouble from its first scrape fires, and its alerts end when its series go
    interval: 1m
    input_series:
      - {series: 'outrigger_app_available{job="j", instance="a"}', values: _x30 0x15 stale}
      - {series: 'outrigger_kafka_available{job="j", instance="b"}', values: _x30 0x15 stale}
      - {series: 'outrigger_group_joined{job="j", instance="c"}', values: _x30 0x15 stale}
    promql_expr_test:
      - {expr: *firing, eval_time: 29m, exp_samples: []}
      - {expr: *firing, eval_time: 34m, exp_samples: []}
      - expr: *firing
        eval_time: 41m
        exp_samples:
          - {labels: '{alertname="OutriggerAppOutage", alertstate="firing", instance="a"}', value: 1}
          - {labels: '{alertname="OutriggerKafkaUnreachable", alertstate="firing", instance="b"}', value: 1}
          - {labels: '{alertname="OutriggerCannotJoin", alertstate="firing", instance="c"}', value: 1}
      - {expr: *firing, eval_time: 47m, exp_samples: []}
