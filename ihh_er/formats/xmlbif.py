"""XMLBIF 0.3, which carries names and labels that BIF cannot."""

from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from ihh_er.base.arrays import Array
from ihh_er.base.errors import InputError, quoted
from ihh_er.base.limits import MAX_BIF_BYTES
from ihh_er.families.node import Node
from ihh_er.formats import interchange
from ihh_er.network.network import Network

MAX_BYTES = MAX_BIF_BYTES

# XML has no control characters, and its readers trim and collapse spaces.
_WORD = r"[^\x00-\x20\ufffe\uffff]+"
_TEXT = rf"{_WORD}( {_WORD})*"


def dumps(net: Network) -> str:
    interchange.check_writable(net, "XMLBIF", _TEXT, _TEXT, ".json")
    root = Element("BIF", VERSION="0.3")
    network = SubElement(root, "NETWORK")
    SubElement(network, "NAME").text = "ihh_er"
    for name, column in net.columns.items():
        variable = SubElement(network, "VARIABLE", TYPE="nature")
        SubElement(variable, "NAME").text = name
        for label in column.labels:
            SubElement(variable, "OUTCOME").text = str(label)
    for name, node in net.nodes.items():
        definition = SubElement(network, "DEFINITION")
        SubElement(definition, "FOR").text = name
        for parent in node.groups:
            SubElement(definition, "GIVEN").text = parent
        numbers = net.probabilities(name).ravel().tolist()
        SubElement(definition, "TABLE").text = " ".join(map(repr, numbers))
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(root, "unicode")}\n'


def loads(content: bytes) -> Network:
    try:
        root = ElementTree.fromstring(content)
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise InputError(f"it is not well-formed XML: {error}. Mend it.") from None
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]  # without any namespace
    variables = _by_name(root.findall("NETWORK/VARIABLE"), "NAME")
    definitions = _by_name(root.findall("NETWORK/DEFINITION"), "FOR")
    labels = {name: _texts(variable, "OUTCOME") for name, variable in variables.items()}
    parents = {name: _texts(definition, "GIVEN") for name, definition in definitions.items()}

    def table_of(node: Node) -> Array:
        texts = definitions[node.name].findtext("TABLE", "").split()
        return interchange.numbers(node.name, texts, node.cells)

    return interchange.network(labels, parents, table_of)


def _by_name(elements: list[Element], tag: str) -> dict[str, Element]:
    named = {}
    for element in elements:
        name = element.findtext(tag, "").strip()
        if name in named:
            raise InputError(f"{quoted(name)} has two {element.tag} elements. Remove one.")
        named[name] = element
    return named


def _texts(element: Element, tag: str) -> list[str]:
    return [(child.text or "").strip() for child in element.findall(tag)]
