"""Building XML."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring


def add_fields(parent: Element, /, **fields: object) -> Element:
    """Give an element a child with text for each field."""
    for tag, text in fields.items():
        SubElement(parent, tag).text = str(text)
    return parent


def xml_bytes(element: Element, level: int = 0) -> bytes:
    """Indented UTF-8, without a declaration."""
    indent(element, level=level)
    return f"{'  ' * level}{tostring(element, encoding='unicode')}\n".encode()
