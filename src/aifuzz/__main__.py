"""`python -m aifuzz`."""

import sys

from pytest_aifuzz.cli import main

if __name__ == "__main__":
    sys.exit(main())
