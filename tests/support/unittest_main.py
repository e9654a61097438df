"""Runs the named Python test modules, and tells Meson if every case was skipped."""

import sys
import unittest
from pathlib import Path

EXIT_SKIPPED = 77

sys.path[0] = str(Path(__file__).resolve().parents[2])
result = unittest.main(module=None, exit=False).result
if not result.wasSuccessful() or result.testsRun == 0:
    sys.exit(1)
sys.exit(EXIT_SKIPPED if len(result.skipped) >= result.testsRun else 0)
