"""`python -m detassign`."""

import sys

from detassign.cli import main

if __name__ == "__main__":
    sys.exit(main())
