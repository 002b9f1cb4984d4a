"""The product, with a local judge whose process needs no model and finds every answer relevant."""

import json
import sys

if __name__ == "__main__" and sys.argv[1] == "default":
    for _ in sys.stdin:
        print(json.dumps({"result": 1}), flush=True)
elif __name__ == "__main__":
    from tallygate.cli import main
    from tallygate.evaluators.judges.local import judge
    from tallygate.evaluators.judges.local.process import ModelProcess

    judge.find_spec = lambda package: True
    judge.ModelProcess = lambda module, model: ModelProcess("tests.support.stand_in_judge", model)
    main()
