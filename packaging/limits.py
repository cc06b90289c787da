"""Prints docs/reference/limits.md: limits.txt, with each {FILE:CONSTANT} read from src/."""
import re
from pathlib import Path

HERE = Path(__file__).parent
UNITS = ("base/memory.h", "base/clock.h")
SIZES = ((1 << 30, "GiB"), (1 << 20, "MiB"), (1 << 10, "KiB"), (1, "bytes"))
TIMES = ((86_400_000, "days"), (3_600_000, "h"), (60_000, "min"), (1000, "s"), (1, "ms"))


def definition(file: str, name: str) -> str:
    for source in (file, *UNITS):
        text = (HERE.parent / "src" / source).read_text()
        if found := re.search(rf"^#define {name} +(.+?)(/\*.*)?$", text, re.MULTILINE):
            return found[1].replace("(uint64_t)", "")
    raise SystemExit(f"limits.txt: src/{file} does not define {name}")


def value(file: str, name: str) -> int:
    numbers = re.sub(r"[A-Z_]+", lambda inner: str(value(file, inner[0])), definition(file, name))
    return int(eval(numbers, {"__builtins__": {}}))


def shown(mention: re.Match[str]) -> str:
    file, name = mention.groups()
    number = value(file, name)
    units = TIMES if name.endswith("_MS") else SIZES if "IB" in definition(file, name) else ()
    for size, unit in units:
        if number % size == 0:
            return f"{number // size:,} {unit}"
    return f"{number:,}"


print(re.sub(r"\{(\S+):(\w+)\}", shown, (HERE / "limits.txt").read_text()), end="")
