from gen.archs import ArchRange
from gen.files import MAX_FILE_BYTES, GenError
from gen.rows import read_plugin
from tests.gen.toy import HEAD, HELPER, ToyCase


class RowsTest(ToyCase):
    def test_lists_multiply_out_and_names_drop_defaults(self) -> None:
        plugin = self.plugin('{ type = ["f16", "s8"], tile = "64x32", cluster = [1, 2] }')
        self.assertEqual(
            [kernel.name for kernel in plugin.kernels],
            ["toy_f16_64x32", "toy_f16_64x32_c2", "toy_s8_64x32", "toy_s8_64x32_c2"],
        )

    def test_a_row_fills_every_template(self) -> None:
        [kernel] = self.plugin('{ type = "f16", tile = "128x256x64", arch = "90a" }').kernels
        self.assertEqual(kernel.config, "Config{KREG_TYPE_F16, 128, 4, 1}")
        self.assertEqual(kernel.serves, "op=gemm type=f16")
        self.assertEqual((kernel.shard, kernel.tile, kernel.archs), ("f16", (128, 256, 64), ArchRange(90, 90, "a")))

    def test_a_row_wins_over_lookups_and_those_over_defaults(self) -> None:
        plugin = self.plugin(
            '{ type = ["f32", "f16"], tile = "8" }, { type = "f16", tile = "9", bytes = 7 }',
            rest="[lookups.type]\nf16 = { bytes = 2 }",
        )
        self.assertEqual([kernel.config.split(", ")[2] for kernel in plugin.kernels], ["4", "2", "7"])

    def test_a_lookup_may_feed_another(self) -> None:
        lookups = '[lookups.size]\nbig = { tile = "256x8" }\n[lookups.type]\nf16 = { size = "big" }'
        self.assertEqual(self.plugin('{ type = "f16" }', rest=lookups).kernels[0].tile, (256, 8, 0))

    def test_includes_are_relative_and_read_once(self) -> None:
        first = self.write("shared/first.toml", 'include = ["second.toml"]')
        second = self.write("shared/second.toml", 'include = ["first.toml"]' + HELPER)
        plugin = self.plugin("", top='include = ["shared/first.toml", "shared/second.toml"]')
        self.assertEqual([(kernel.name, kernel.serves) for kernel in plugin.kernels], [("finish", None)])
        self.assertEqual(plugin.inputs, [self.folder / "toy.toml", first, second])

    def test_a_bad_row_is_named(self) -> None:
        thousand = list(range(1000))
        for row, message in {
            'type = "f16", tile = "8", clusters = 2': r"\.clusters: unknown key",
            'tile = "8"': r": no value for \$\{type\}",
            'type = "f16", tile = "8by8"': ': tile "8by8"',
            'type = "f16", tile = "8", bytes = [1, 2]': ": a second kernel is named toy_f16_8",
            'type = "f-16", tile = "8"': ': "toy_f-16_8" must be a C',
            'type = [], tile = "8"': r"\.type: an empty list",
            'type = "f16", tile = "8", bytes = 1.5': r"\.bytes: must be a string",
            'type = "f16", tile = "8", arch = "89-75"': ': "89-75" is not like',
            f"bytes = {thousand}, cluster = {thousand}": ": multiplies out to more than",
        }.items():
            with (
                self.subTest(message),
                self.assertRaisesRegex(GenError, r"toy.toml: forms.product.rows\[0\]" + message),
            ):
                self.plugin(f"{{ {row} }}")

    def test_a_bad_file_is_named(self) -> None:
        for text, message in {
            HEAD.replace("1", "2"): "toy.toml: version: is 2",
            HEAD.replace("1", "true"): "toy.toml: version: must be an integer",
            HEAD.replace('"toy"', '"other"'): 'toy.toml: name: must be "toy"',
            HEAD + 'devices = ["gpu"]': "toy.toml: devices: the devices are",
            HEAD + 'include = ["absent.toml"]': "absent.toml: No such file",
            HEAD + "trim = =": "toy.toml: .*line 5",
            HEAD + "trim = " + "[" * 5000: "toy.toml: ",
            HEAD + " " * MAX_FILE_BYTES: "toy.toml: larger than",
            HEAD + HELPER.replace("helper = true", ""): "toy.toml: forms.finish.serves: missing",
        }.items():
            with self.subTest(message), self.assertRaisesRegex(GenError, message):
                read_plugin(self.write("toy.toml", text))
