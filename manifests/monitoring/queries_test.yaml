# promtool test rules manifests/monitoring/queries_test.yaml
evaluation_interval: 6h
tests:
  - name: the query for GPU-hours in docs/monitoring.md holds across changes of leader
    interval: 6h
    input_series:
      # The first leader had counted 5 hours before the 30 days began, and 2 in them.
      - {series: 'gpujob_gpu_seconds_total{namespace="a",instance="1"}', values: 18000x20 25200x20 stale}
      # The second ended an attempt of 3 hours before its first scrape.
      - {series: 'gpujob_gpu_seconds_total{namespace="b",instance="2"}', values: _x42 10800x20 stale}
      # It restarts, leads again and counts 1 more.
      - {series: 'gpujob_gpu_seconds_total{namespace="a",instance="2"}', values: _x42 0x20 stale _x5 0x10 3600x60}
    promql_expr_test:
      - eval_time: 32d
        expr: >-
          round(sum by (namespace) (
            increase(gpujob_gpu_seconds_total[30d])
            + (0 * last_over_time(gpujob_gpu_seconds_total[5m] offset 30d) or min_over_time(gpujob_gpu_seconds_total[30d]))
          ) / 3600, 0.25)
        exp_samples:
          - {labels: '{namespace="a"}', value: 3}
          - {labels: '{namespace="b"}', value: 3}
