"""Marks tests that depend on the GPUs that the build is for."""

import os
import unittest

needs_hopper_code = unittest.skipUnless("90" in os.environ["GPU_ARCHS"].split(","), "needs a build for sm_90")
