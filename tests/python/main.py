"""Runs pytest for Meson, in the interpreter that KREG_TEST_PYTHON names, and says if every case was skipped."""

import importlib.util
import os
import sys
from typing import Any

EXIT_SKIPPED = 77


class Passes:
    count = 0

    def pytest_runtest_logreport(self, report: Any) -> None:
        self.count += report.when == "call" and report.passed


def main() -> int:
    if interpreter := os.environ.pop("KREG_TEST_PYTHON", None):
        os.execvp(interpreter, [interpreter, "-B", *sys.argv])
    if not all(map(importlib.util.find_spec, ("numpy", "pytest"))):
        print("NumPy and pytest are needed: see scripts/python-env")
        return EXIT_SKIPPED
    import pytest

    passes = Passes()
    status = pytest.main(["-q", "-rs", *sys.argv[1:]], plugins=[passes])
    nothing_ran = passes.count == 0 and status in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED)
    return EXIT_SKIPPED if nothing_ran else int(status)


if __name__ == "__main__":
    sys.exit(main())
