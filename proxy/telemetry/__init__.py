"""What each finished call tells the outside world: `spans` and `metrics`.

`exporting` and `otel_sdk` send them through OpenTelemetry, and `prometheus` spells the metrics for `/metrics`.
`span_attributes` is what a span says, and `quick_spans` is a short cut past the SDK's span objects.
"""
