"""What each finished call tells the outside world: `spans` and `metrics`.

`exporting` and `otel_sdk` send them through OpenTelemetry, and `prometheus` spells the metrics for `/metrics`.
"""
