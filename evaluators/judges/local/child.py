"""The model process: answers JSON lines until its parent goes."""

import json
import os
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

from tallygate.evaluators.judges.chat_model import ModelError
from tallygate.evaluators.judges.local.languages import CannotRead
from tallygate.evaluators.judges.local.loading import load
from tallygate.evaluators.judges.local.method import Method
from tallygate.evaluators.judges.local.models import Model

Send = Callable[[dict[str, object]], None]
_NICENESS = 10
_PARENT_CHECK_SECONDS = 0.5
_STDOUT = 1
_STDERR = 2


def attach() -> Send:
    """Gives way to the proxy, ties this process's life to it, and returns the way to write to it."""
    os.nice(_NICENESS)
    # On a busy machine, threads that spin while they wait use up the little CPU that this process gets.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    # torch would keep a compiled routine for each length of text, which comes to a gigabyte and saves no time.
    for cache in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(cache, "16")
    threading.Thread(target=_exit_with_parent, args=[os.getppid()], daemon=True).start()
    # Whatever a library prints must not land among the replies.
    replies = os.fdopen(os.dup(_STDOUT), "w")
    os.dup2(_STDERR, _STDOUT)

    def send(reply: dict[str, object]) -> None:
        # In one write, because a download's threads send too.
        replies.write(json.dumps(reply) + "\n")
        replies.flush()

    return send


def _exit_with_parent(parent: int) -> None:
    # An idle child sees its input end, but one that is downloading or scoring would not look.
    while os.getppid() == parent:
        time.sleep(_PARENT_CHECK_SECONDS)
    os._exit(0)


def serve(answer: Callable[..., Any], send: Send) -> None:
    """The fields of each request are the arguments of `answer`."""
    for line in sys.stdin.buffer:
        try:
            send({"result": answer(**json.loads(line))})
        except CannotRead as error:
            send({"cannot_read": str(error)})
        except ModelError as error:
            send({"error": str(error), "status": error.status})
        except Exception as error:  # Such as running out of memory; the next request may do better.
            send({"error": f"the local judge failed: {type(error).__name__}", "status": 503})


def main(model: str) -> None:
    send = attach()

    def load_model(name: str) -> Model:
        def tell_progress(done: int, total: int) -> None:
            send({"downloading": name, "done": done, "total": total})

        return load(name, tell_progress, quantised=model == "default")

    method = Method(model, load_model)
    tasks: dict[str, Callable[..., Any]] = {"support": method.support, "relevance": method.relevance}

    def answer(task: str, **fields: Any) -> Any:
        return tasks[task](**fields)

    serve(answer, send)


if __name__ == "__main__":
    main(sys.argv[1])
