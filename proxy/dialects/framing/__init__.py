"""How a streamed reply is cut into events. `base` says what a framing offers, and `sse` is the usual one."""
