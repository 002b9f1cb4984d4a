"""A serving process: its port, its workers, its own routes, and its life from start to signal (`proxy_server`)."""
