"""The product under a hard `ulimit -n` of 256."""

import resource

from tallygate.cli import main

if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
    main()
