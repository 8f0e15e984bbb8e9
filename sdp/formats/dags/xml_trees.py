"""Parsing of untrusted XML: no DOCTYPE, hence no entities, and limits on size and depth."""

import re
from typing import Any, NamedTuple, NoReturn
from xml.etree.ElementTree import Element, TreeBuilder, indent, tostring
from xml.parsers import expat

from structpred.files import InputError

MAX_BYTES = 1 << 26
MAX_ELEMENTS = 1_000_000
MAX_DEPTH = 32

_FORBIDDEN_CHARACTERS = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f]|&#(6553[45]);")


class XmlDocument(NamedTuple):
    name: str
    root: Element
    line_numbers: dict[Element, int]

    def raise_input_error(self, element: Element, cause: str) -> NoReturn:
        raise InputError.at(self.name, self.line_numbers[element], cause)

    def require_attribute(self, element: Element, key: str) -> str:
        value = element.get(key)
        if not value:
            self.raise_input_error(element, f"<{element.tag}> has no {key}")
        return value

    def pack_element(self, element: Element, depth: int = 0) -> list[Any]:
        """Return `element` as JSON values, the inverse of `unpack_element`."""
        if depth > MAX_DEPTH:
            self.raise_input_error(element, f"elements are nested over {MAX_DEPTH} deep")
        return [
            element.tag,
            element.attrib,
            [self.pack_element(child, depth + 1) for child in element],
        ]


def unpack_element(packed: list[Any]) -> Element:
    tag, attributes, children = packed
    element = Element(tag, attributes)
    element.extend([unpack_element(child) for child in children])
    return element


def parse_xml(name: str, content: str | bytes) -> XmlDocument:
    """Read the elements and attributes of a document. UCCA has no text between tags."""
    parser, builder = expat.ParserCreate(), TreeBuilder()
    line_numbers: dict[Element, int] = {}

    def raise_input_error(cause: str) -> NoReturn:
        raise InputError.at(name, parser.CurrentLineNumber, cause) from None

    def handle_start_tag(tag: str, attributes: dict[str, str]) -> None:
        line_numbers[builder.start(tag, attributes)] = parser.CurrentLineNumber
        if len(line_numbers) > MAX_ELEMENTS:
            raise_input_error(f"over {MAX_ELEMENTS:,} elements")

    parser.StartElementHandler = handle_start_tag
    parser.EndElementHandler = builder.end
    parser.StartDoctypeDeclHandler = lambda *_: raise_input_error(
        "remove the DOCTYPE: entities are not read"
    )
    if len(content) > MAX_BYTES:
        raise_input_error(f"over {MAX_BYTES:,} bytes of XML")
    try:
        parser.Parse(content, True)
    except InputError:
        raise
    except expat.ExpatError as error:
        raise_input_error(f"not well-formed XML, or truncated: {expat.ErrorString(error.code)}")
    except (LookupError, ValueError) as error:
        raise_input_error(f"cannot read the declared encoding: {error}")
    return XmlDocument(name, builder.close(), line_numbers)


def serialize_xml(root: Element, indented: bool, location: str) -> str:
    if indented:
        indent(root)
    text = tostring(root).decode()
    if _FORBIDDEN_CHARACTERS.search(text):
        raise InputError(f"{location}: XML cannot hold a control character")
    return text + "\n" if indented else text
