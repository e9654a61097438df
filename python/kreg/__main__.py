"""The `kreg` command line, on this package's own plugins."""

import os
import sys
from importlib import resources


def main() -> None:
    os.execv(str(resources.files("kreg") / "kreg-cli"), ["kreg", *sys.argv[1:]])


if __name__ == "__main__":
    main()
