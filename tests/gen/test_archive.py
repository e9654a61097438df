import os
import random
import struct
import unittest
from pathlib import Path
from unittest import mock

from gen.archive import pack
from gen.files import GenError
from tests.gen.toy import ToyCase

PACKER = os.environ.get("PACKER", "")


def fatbin_of(code: bytes) -> bytes:
    entry = struct.pack("<HHIQ12xI32x", 2, 0x101, 64, len(code), 90) + code
    return struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(entry)) + entry


def noise(size: int, seed: int = 0) -> bytes:
    return random.Random(seed).randbytes(size)


@unittest.skipUnless(PACKER, "needs the packer")
class ArchiveTest(ToyCase):
    def pack(self, *fatbins: bytes) -> bytes:
        paths = [self.folder / f"{index}.fatbin" for index in range(len(fatbins))]
        for path, fatbin in zip(paths, fatbins, strict=True):
            path.write_bytes(fatbin)
            os.utime(path, (0, 0))
        return pack(Path(PACKER), paths)

    def test_near_copies_take_the_room_of_one(self) -> None:
        copies = [fatbin_of(noise(64, seed) + noise(40_000)) for seed in (1, 2, 3)]
        self.assertLess(len(self.pack(*copies, fatbin_of(noise(40_000, 4)))), 81_000)

    def test_a_small_image_never_waits_for_a_large_base(self) -> None:
        code = noise(1_000_000)
        archive = self.pack(fatbin_of(code), fatbin_of(code[:1000]))
        (base_of_small,) = struct.unpack_from("<i", archive, 4 + 28 + 12)
        self.assertEqual(base_of_small, -1)

    def test_the_cache_follows_the_fatbins_and_changes_no_byte(self) -> None:
        first, second = fatbin_of(noise(800, 1)), fatbin_of(noise(800, 2))
        archive = self.pack(first)
        self.assertNotEqual(self.pack(second), archive)
        with mock.patch("subprocess.run", side_effect=AssertionError("packed again")):
            self.assertEqual(self.pack(first), archive)
        with mock.patch.dict(os.environ, KREG_BUILD_CACHE="0"):
            self.assertEqual(self.pack(first), archive)

    def test_what_is_no_whole_fatbin_is_refused_by_name(self) -> None:
        for content in (b"", b"text", fatbin_of(noise(800))[:-8]):
            with self.assertRaisesRegex(GenError, r"0\.fatbin: (is empty|not a whole fatbin)"):
                self.pack(content)
