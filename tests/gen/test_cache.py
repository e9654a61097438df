import os
import time
from concurrent.futures import ThreadPoolExecutor

from gen.cache import ENTRIES_PER_COMMAND, Cache, Result
from tests.gen.toy import ToyCase


class CacheTest(ToyCase):
    def cache(self, checkout: str, flag: str) -> Cache:
        return Cache([flag, f"-I{self.folder / checkout}"], root=self.folder / checkout)

    def store(self, header: str, checkout: str = "first") -> None:
        path = self.write(f"{checkout}/header.h", header)
        self.cache(checkout, "-O3").store(Result([path], header.encode(), "log", 1.5))

    def fetch(self, header: str, checkout: str = "first", flag: str = "-O3") -> Result | None:
        self.write(f"{checkout}/header.h", header)
        return self.cache(checkout, flag).fetch()

    def test_another_checkout_hits_and_gets_its_own_paths(self) -> None:
        self.store("old")
        self.store("new")
        self.assertEqual(self.fetch("old", "second"), Result([self.folder / "second/header.h"], b"old", "log", 1.5))

    def test_any_change_misses(self) -> None:
        self.store("text")
        self.assertIsNone(self.fetch("edited"))
        self.assertIsNone(self.fetch("text", flag="-O2"))
        self.assertIsNone(self.cache("without the header", "-O3").fetch())

    def test_a_file_edited_during_the_command_is_not_stored(self) -> None:
        cache = self.cache("first", "-O3")
        path = self.write("first/header.h", "edited")
        os.utime(path, (time.time() + 1,) * 2)
        cache.store(Result([path], b"of the text before", "", 0))
        self.assertIsNone(self.fetch("edited"))

    def test_a_damaged_entry_misses(self) -> None:
        self.store("text")
        [entry] = self.folder.glob("cache/kreg/*/*.json")
        entry.write_bytes(entry.read_bytes()[:-9])
        self.assertIsNone(self.fetch("text"))

    def test_it_can_be_turned_off(self) -> None:
        os.environ["KREG_BUILD_CACHE"] = "0"
        self.store("text")
        self.assertFalse((self.folder / "cache").exists())

    def test_it_stays_bounded(self) -> None:
        for version in range(ENTRIES_PER_COMMAND + 3):
            self.store(str(version))
        self.assertEqual(len(list(self.folder.glob("cache/kreg/*/*"))), ENTRIES_PER_COMMAND)

    def test_builds_at_once_get_their_own_results(self) -> None:
        def build(index: int) -> bytes | None:
            self.store(str(index % 4), f"checkout {index}")
            result = self.fetch(str(index % 4), f"checkout {index}")
            return result.output if result else None

        with ThreadPoolExecutor(8) as pool:
            self.assertEqual(list(pool.map(build, range(64))), [b"0", b"1", b"2", b"3"] * 16)
