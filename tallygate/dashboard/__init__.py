"""The pages at /ui. The rest of the product uses only `Dashboard`, and the `door.Door` that guards it.

`door`, `sign_in_page`, `forms`, `front` and `renderer` run in the proxy and are light. All else runs in the process
that `worker` is: `site` routes to `pages`, which fill the templates with `tables` and `charts`.
"""

from tallygate.dashboard.front import Dashboard

__all__ = ["Dashboard"]
