"""The product with no garbage collector. `requests_in_memory` in its `/healthz` counts those not yet freed."""

import gc
import weakref

from aiohttp import web

from tallygate.cli import main
from tallygate.proxy.exchange import Request

if __name__ == "__main__":
    in_memory, set_up, json_response = weakref.WeakSet(), Request.__init__, web.json_response

    def counted(request, incoming):
        gc.disable()
        set_up(request, incoming)
        in_memory.add(request)

    Request.__init__ = counted
    web.json_response = lambda body, **more: json_response(body | {"requests_in_memory": len(in_memory)}, **more)
    main()
