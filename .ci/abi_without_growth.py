"""Prints an ABI without the members that its growable structs have gained since a recorded one.

libabigail's own suppression of such growth hides every other change to the struct too.
"""

import sys
from xml.etree import ElementTree
from xml.etree.ElementTree import Element


def growable_structs(abi: Element) -> list[Element]:
    first_member = "data-member[1]/var-decl[@name='struct_size']"
    return [struct for struct in abi.iter("class-decl") if struct.find(first_member) is not None]


def main(recorded_path: str, current_path: str) -> None:
    recorded = growable_structs(ElementTree.parse(recorded_path).getroot())
    sizes = {struct.attrib["name"]: struct.attrib["size-in-bits"] for struct in recorded}
    current = ElementTree.parse(current_path).getroot()
    for struct in growable_structs(current):
        size = int(sizes.get(struct.attrib["name"], struct.attrib["size-in-bits"]))
        for member in struct.findall("data-member"):
            if int(member.attrib["layout-offset-in-bits"]) >= size:
                struct.remove(member)
                struct.set("size-in-bits", str(size))
    # abidiff knows its format by the single quotes.
    print(ElementTree.tostring(current, encoding="unicode").replace('"', "'"))


if __name__ == "__main__":
    main(*sys.argv[1:])
