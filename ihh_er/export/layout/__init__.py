"""From files to plates, and from drawn plates back to files."""

from ihh_er.export.layout.building import lay_out
from ihh_er.export.layout.columns import Identifier, OutputColumn, Placeholder, Value
from ihh_er.export.layout.labels import SHARED_LABEL, Change
from ihh_er.export.layout.layout import Layout, OutputTable
from ihh_er.export.layout.order import Order
from ihh_er.export.layout.rereading import contents_of, samples_and_keys, with_keys
from ihh_er.export.layout.strings import real_strings

__all__ = [
    "SHARED_LABEL",
    "Change",
    "Identifier",
    "Layout",
    "Order",
    "OutputColumn",
    "OutputTable",
    "Placeholder",
    "Value",
    "contents_of",
    "lay_out",
    "real_strings",
    "samples_and_keys",
    "with_keys",
]
