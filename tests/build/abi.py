"""Lists what compiled hosts and plugins rely on in the C headers. As a program, prints the list."""

import re
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from gen.files import SOURCE_ROOT

INCLUDE = SOURCE_ROOT / "core/include"
ALL_HEADERS = "".join(f"#include <kreg/{path.name}>\n" for path in sorted(INCLUDE.glob("kreg/*.h")))
COMPILERS = {"c": "cc", "c++": "c++"}


def _compile(language: str, source: str, *options: str | Path) -> str:
    command = [COMPILERS[language], f"-I{INCLUDE}", "-x", language, "-", *options]
    return subprocess.run(command, input=source, stdout=subprocess.PIPE, text=True, check=True).stdout


def _declarations() -> str:
    """The headers as C sees them, on one line."""
    return " ".join(_compile("c", ALL_HEADERS, "-E", "-P").split())


def prototypes() -> list[str]:
    return re.findall(r'visibility\("default"\)\)\) ([^;]+);', _declarations())


def _numbers() -> Iterator[tuple[str, str]]:
    """A description of each, and the C expression that yields it."""
    for macro in sorted(re.findall(r"#define (KREG_\w+) \(?-?\d", _compile("c", ALL_HEADERS, "-E", "-dM"))):
        yield macro, macro
    for kind, name, body in re.findall(r"typedef (enum|struct) (kreg_\w+) {(.*?)}", _declarations()):
        yield f"size of {name}", f"sizeof({name})"
        if kind == "enum":
            yield from ((value, value) for value in re.findall(r"KREG_\w+", body))
            continue
        for field in map(str.strip, body.split(";")[:-1]):
            [member] = re.findall(r"\(\*(\w+)\)", field) or re.findall(r"(\w+)(?:\[\d+\])?$", field)
            yield f"{name}: {field}", f"offsetof({name}, {member})"


def listing(language: str) -> list[str]:
    """Constants, sizes and offsets as that language's compiler has them, then the functions' types."""
    prints = "".join(f'printf("%4ld  %s\\n", (long)({value}), "{title}");\n' for title, value in _numbers())
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder) / "numbers"
        _compile(language, f"#include <stdio.h>\n{ALL_HEADERS}int main(void) {{\n{prints}}}\n", "-o", program)
        numbers = subprocess.run([program], stdout=subprocess.PIPE, text=True, check=True).stdout.splitlines()
    return numbers + re.findall(r"typedef \w+ kreg_\w+(?:\([^;]*)?(?=;)", _declarations()) + prototypes()


if __name__ == "__main__":
    print("\n".join(listing("c")))
