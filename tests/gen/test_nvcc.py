import contextlib
import io
import os
import unittest
from collections.abc import Collection
from unittest import mock

from gen.files import GenError
from gen.nvcc import compile_seconds, compile_shard
from tests.gen.toy import ToyCase

NVCC = os.environ.get("NVCC", "")

# 96 values live across a loop, where 2048 threads an SM leave each thread 32 registers.
SPILLS = """
extern "C" __global__ __launch_bounds__(1024, 2) void crowded(float* data, int steps) {
  float sums[96] = {};
  for (int step = 0; step < steps; ++step) {
#pragma unroll
    for (int i = 0; i < 96; ++i) sums[i] = sums[i] * data[step] + data[i];
  }
#pragma unroll
  for (int i = 0; i < 96; ++i) data[threadIdx.x * 96 + i] = sums[i];
}
"""

# Reads an accumulator while a wgmma is writing it.
SERIALISED = """
__device__ void multiply(float (&d)[4], unsigned long a) {
  asm volatile("wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%0, %1, %2, %3}, %4, %4, 1, 1, 1, 0, 0;"
               : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]) : "l"(a));
}
extern "C" __global__ void impatient(float* out, unsigned long a) {
  float d[4] = {};
  asm volatile("wgmma.fence.sync.aligned;");
  multiply(d, a);
  d[0] *= out[1];
  multiply(d, a);
  asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;");
  *out = d[0];
}
"""


@unittest.skipUnless(NVCC, "needs nvcc")
class NvccTest(ToyCase):
    def compile(
        self, source: str, *, arch: str = "90a", allow_spills: Collection[str] = (), werror: bool = False
    ) -> bytes:
        fatbin = self.folder / "shard.fatbin"
        flags = [f"-gencode=arch=compute_{arch},code=sm_{arch}"]
        compile_shard(NVCC, flags, self.write("shard.cu", source), fatbin, allow_spills=allow_spills, werror=werror)
        return fatbin.read_bytes()

    def test_it_follows_headers_through_the_cache(self) -> None:
        source = '#include "value.h"\nextern "C" __global__ void store(int* out) { *out = VALUE; }'
        header = self.write("value.h", "#define VALUE 1")
        first = self.compile(source)
        self.write("value.h", "#define VALUE 2")
        self.assertNotEqual(self.compile(source), first)
        self.write("value.h", "#define VALUE 1")
        with mock.patch("gen.nvcc._run", side_effect=AssertionError("compiled again")):
            self.assertEqual(self.compile(source), first)
        self.assertIn(str(header).replace(" ", "\\ "), (self.folder / "shard.d").read_text())
        self.assertGreater(compile_seconds(self.folder / "shard.fatbin"), 0)

    def test_the_fatbin_is_left_for_the_packer_to_compress(self) -> None:
        fatbin = self.folder / "shard.fatbin"
        source = self.write("shard.cu", 'extern "C" __global__ void idle() {}')
        compile_shard(NVCC, ["-arch=sm_80"], source, fatbin, allow_spills=(), werror=False)
        self.assertIn(b".entry idle(", fatbin.read_bytes())
        self.assertIn(b".text.idle", fatbin.read_bytes())

    def test_spills_fail_unless_allowed(self) -> None:
        self.assertTrue(self.compile(SPILLS, allow_spills=["crowded"]))
        with self.assertRaisesRegex(GenError, "crowded spills registers on sm_90a"):
            self.compile(SPILLS, allow_spills=["another"])

    def test_a_spill_on_another_architecture_is_a_warning(self) -> None:
        with contextlib.redirect_stderr(io.StringIO()) as said:
            self.assertTrue(self.compile(SPILLS, arch="80"))
            self.assertIn("warning: crowded spills registers on sm_80", said.getvalue())
            with self.assertRaisesRegex(GenError, "warnings are errors"):
                self.compile(SPILLS, arch="80", werror=True)

    def test_serialised_wgmma_fails(self) -> None:
        with self.assertRaisesRegex(GenError, r"C75\d\d.*impatient"):
            self.compile(SERIALISED)

    def test_warnings_fail_only_on_request(self) -> None:
        source = "__global__ void idle() { int unused; }"
        self.assertTrue(self.compile(source))
        with self.assertRaisesRegex(GenError, "warnings are errors"):
            self.compile(source, werror=True)
