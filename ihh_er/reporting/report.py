"""`report`: one self-contained page that sets a model beside the real data."""

from pathlib import Path

import pandas as pd

from ihh_er.base.atomic import PathLike, is_same_file, is_stream, write_text
from ihh_er.base.errors import InputError
from ihh_er.base.threads import one_blas_thread
from ihh_er.network.network import Network, check_network
from ihh_er.reporting.network.page import network_page


@one_blas_thread()
def report(net: Network, data: pd.DataFrame | PathLike, path: PathLike) -> None:
    """Writes an HTML page: the strongest links, verdicts on the fit, the graph and the detail.

    The page is made from the real rows. It shows some of them, unless `net` is private.
    """
    check_network(net)
    if isinstance(data, str | Path) and is_same_file(data, path):
        raise InputError(f"{path} is the data, and would be lost. Write the report elsewhere.")
    if Path(path).suffix.lower() not in (".html", ".htm") and not is_stream(path):
        raise InputError(f"{path}: a report is a web page. End the name in .html.")
    write_text(path, network_page(net, data))
