"""`report`: one self-contained page that sets a model beside the real data."""

from pathlib import Path

from ihh_er.base.atomic import PathLike, is_same_file, is_stream, write_text
from ihh_er.base.errors import InputError
from ihh_er.base.threads import one_blas_thread
from ihh_er.export.files import ExportData
from ihh_er.export.model import Export
from ihh_er.network.network import Network, check_network
from ihh_er.reporting.network.page import network_page
from ihh_er.reporting.stand_in.page import stand_in_page


@one_blas_thread()
def report(
    net: Network | Export, data: ExportData, path: PathLike, stand_in: ExportData | None = None
) -> None:
    """Writes an HTML page that sets a model beside the real data, with verdicts on the fit.

    The page of a network shows some real rows, unless it is private. That of an export shows none.

    Args:
        data: One file or frame for a network. For an export's model, what it was learned from.
        stand_in: The synthetic files or frames to judge, for an export. The default draws some.
    """
    if any(isinstance(x, str | Path) and is_same_file(x, path) for x in (data, stand_in)):
        raise InputError(f"{path} is the data, and would be lost. Write the report elsewhere.")
    check_report_path(path)
    if isinstance(net, Export):
        write_text(path, stand_in_page(net, data, stand_in))
        return
    check_network(net)
    if stand_in is not None:
        raise InputError("The report of a network draws its own rows. Leave out `stand_in`.")
    write_text(path, network_page(net, data))


def check_report_path(path: PathLike) -> None:
    if Path(path).suffix.lower() not in (".html", ".htm") and not is_stream(path):
        raise InputError(f"{path}: a report is a web page. End the name in .html.")
