"""Who may call, and who may read the books.

`admission` decides. It checks the proxy's own keys (`key_store`, and their copy in memory, `key_ring`) and the
`origins` of calls from browsers. `sign_in_store` knows the browsers that are signed in to the dashboard.
"""
