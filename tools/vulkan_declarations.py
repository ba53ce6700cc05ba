"""Writes src/driver/vulkan/api.h: what the Vulkan driver's sources name, from Khronos's vk.xml.

python3 tools/vulkan_declarations.py .tools/vulkan/share/vulkan/registry/vk.xml
"""

import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

FOLDER = Path(__file__).resolve().parent.parent / "src/driver/vulkan"
HEADER = FOLDER / "api.h"
COLUMNS = 100

OPENING = """\
/* The part of Vulkan's interface that tilec uses. Do not edit: tools/vulkan_declarations.py makes
 * this from the Khronos Group's registry, vk.xml (Apache-2.0 OR MIT). */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* clang-format off */
_Static_assert(sizeof(void *) == 8, "Vulkan's handles are pointers only where those have 64 bits");
"""


def is_ours(element: Element) -> bool:
    """The registry also describes Vulkan SC."""
    return "vulkan" in element.get("api", element.get("supported", "vulkan")).split(",")


def name_of(element: Element) -> str:
    return element.get("name") or element.findtext("name") or element.findtext("proto/name") or ""


def text_of(element: Element) -> str:
    parts = [element.text or ""]
    for child in element:
        parts += ["" if child.tag == "comment" else child.text or "", child.tail or ""]
    return re.sub(r"\s*(\*+)\s*", r" \1", " ".join("".join(parts).split()))


def wrap(start: str, items: Iterable[str], end: str, mark: str = "") -> list[str]:
    """Lines with as many items as fit, of which all but the last end with the mark."""
    lines = [start]
    for item in items:
        if len(lines[-1]) + len(item) + len(end) + len(mark) >= COLUMNS:
            lines[-1] += mark
            lines.append("   ")
        lines[-1] += item if lines[-1].endswith("(") else f" {item}"
    lines[-1] += end
    return lines


class Registry:
    def __init__(self, path: Path) -> None:
        root = ElementTree.parse(path).getroot()
        self.types = {name_of(e): e for e in root.findall("types/type") if is_ours(e)}
        self.commands = {name_of(e): e for e in root.findall("commands/command") if is_ours(e)}
        self.constants: dict[str, str] = {}
        for path_in_file in ("enums", "feature", "extensions/extension"):
            for owner in filter(is_ours, root.findall(path_in_file)):
                for constant in filter(is_ours, owner.iter("enum")):
                    if value := self.value_of(constant, owner):
                        self.constants[name_of(constant)] = value

    @staticmethod
    def value_of(constant: Element, owner: Element) -> str | None:
        if bit := constant.get("bitpos"):
            return hex(1 << int(bit))
        if offset := constant.get("offset"):
            extension = int(constant.get("extnumber") or owner.attrib["number"])
            return f"{constant.get('dir', '')}{10**9 + 1000 * (extension - 1) + int(offset)}"
        return constant.get("value")


class Declarations:
    """Each type comes after those that it needs. A struct that is only pointed to stays opaque."""

    def __init__(self, registry: Registry, names: set[str]) -> None:
        self.registry, self.names = registry, names
        self.constants = {name for name in names if name.startswith("VK_")}
        self.seen: set[str] = set()
        self.opaque: set[str] = set()
        self.simple: list[str] = []
        self.structs: list[str] = []
        self.functions: list[str] = []
        self.lists: dict[str, list[str]] = {"LOADER": [], "INSTANCE": [], "DEVICE": []}
        for name in sorted(names):
            if name.startswith("Vk"):
                self.add_type(name)
            elif name in registry.commands:
                self.add_function(name)

    def members(self, owner: Element, tag: str) -> Iterator[str]:
        for member in filter(is_ours, owner.findall(tag)):
            text = text_of(member)
            self.add_type(member.findtext("type", ""), pointed_to="*" in text)
            self.constants |= {size.text or "" for size in member.findall("enum")}
            yield text

    def add_type(self, name: str, pointed_to: bool = False) -> None:
        element = self.registry.types[name]
        category = element.get("category")
        if name in self.seen or not category:
            return
        if category == "struct" and pointed_to and name not in self.names:
            self.opaque.add(name)
            return
        self.seen.add(name)
        if category == "handle":
            self.simple.append(f"typedef struct {name}_T *{name};")
        elif category == "enum":
            self.simple.append(f"typedef int32_t {name};")
        elif category == "funcpointer":
            self.simple.append(f"typedef void (*{name})(void);")
        elif category != "struct":
            base = element.findtext("type", "")
            self.add_type(base)
            self.simple.append(f"typedef {base} {name};")
        else:
            members = [f"{member};" for member in self.members(element, "member")]
            self.structs += [f"typedef struct {name} {{", *wrap("   ", members, ""), f"}} {name};"]

    def add_function(self, name: str) -> None:
        command = self.registry.commands[name]
        result, first = (command.findtext(f"{tag}/type", "") for tag in ("proto", "param"))
        self.add_type(result)
        *others, last = self.members(command, "param")
        parameters = [*(f"{parameter}," for parameter in others), last]
        self.functions += wrap(f"typedef {result} (*PFN_{name})(", parameters, ");")
        if name == "vkGetInstanceProcAddr":
            return
        if first in ("VkInstance", "VkPhysicalDevice") or name == "vkGetDeviceProcAddr":
            self.lists["INSTANCE"].append(name)
        else:
            handle = self.registry.types[first].get("category") == "handle"
            self.lists["DEVICE" if handle else "LOADER"].append(name)

    def sections(self) -> Iterator[list[str]]:
        values = {name: self.registry.constants[name] for name in sorted(self.constants)}
        numbers = {name: value for name, value in values.items() if value[0] in "-0123456789"}
        yield [f"#define {name} {value}" for name, value in values.items() if name not in numbers]
        yield ["enum {", *(f"    {name} = {value}," for name, value in numbers.items()), "};"]
        yield [f"typedef struct {name} {name};" for name in sorted(self.opaque)]
        yield from (self.simple, self.structs, self.functions)
        for kind, names in self.lists.items():
            yield wrap(f"#define VULKAN_{kind}_FUNCTIONS(X)", (f"X({n})" for n in names), "", " \\")


def names_in_use() -> set[str]:
    sources = "".join(path.read_text() for path in FOLDER.glob("*.[ch]") if path != HEADER)
    code = re.sub(r'"(?:\\.|[^"\\\n])*"|/\*.*?\*/', "", sources, flags=re.DOTALL)
    return set(re.findall(r"\b(?:PFN_)?(VK_\w+|[Vv]k[A-Z]\w+)", code))


def header(registry: Path) -> str:
    sections = Declarations(Registry(registry), names_in_use()).sections()
    return "\n".join([OPENING, *("\n".join(lines) + "\n" for lines in sections)])


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    HEADER.write_text(header(Path(sys.argv[1])))
