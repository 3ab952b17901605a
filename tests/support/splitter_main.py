"""A real splitter with `worker_main`'s traps in its Kafka client: `python -m tests.support.splitter_main [TRAP]...`."""

import sys

from clipmill.cli import main
from tests.support.worker_main import TRAPS

if __name__ == "__main__":
    for trap in sys.argv[1:]:
        TRAPS[trap]()
    sys.argv[1:] = ["splitter"]
    main()
