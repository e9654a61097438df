"""What a test program tells Meson."""

import os
import subprocess
import unittest

SKIPPED = 77


class SkipTest(unittest.TestCase):
    def test_a_program_is_skipped_only_if_it_runs_no_case(self) -> None:
        for option, code in {"--test-case=absent": SKIPPED, "--test-case=*past the axes*": 0, "--count": 0}.items():
            with self.subTest(option):
                result = subprocess.run([os.environ["TEST_PROGRAM"], option], capture_output=True, check=False)
                self.assertEqual(result.returncode, code, result.stdout)
