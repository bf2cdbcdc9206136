"""Fit, sample, query and privately release graphical models of emergency-room visits.

Each name is imported when it is first used, so that nothing loads JAX until it needs it.
"""

import importlib

__version__ = "0.1.0"

TYPE_CHECKING = False  # importing `typing` would slow `ihh-er --help`
if TYPE_CHECKING:
    from ihh_er.files.coding import decode, encode
    from ihh_er.files.inspection import inspect
    from ihh_er.files.models import load, save
    from ihh_er.front.report import report
    from ihh_er.generative import er, gaussian
    from ihh_er.generative.er import (
        IHH_ER_generative_model_log_prob,
        IHH_ER_generative_model_sample,
    )
    from ihh_er.generative.er_codes import (
        convert_condition_to_int,
        convert_day_of_week_to_int,
        convert_int_to_condition,
        convert_int_to_day_of_week,
    )
    from ihh_er.generative.gaussian import CondNormal
    from ihh_er.generative.model import numpyro_model
    from ihh_er.generative.sampling import sample
    from ihh_er.generative.scoring import log_prob
    from ihh_er.inference.questions import query
    from ihh_er.inference.rows import predict
    from ihh_er.learning.direction import infer_direction
    from ihh_er.learning.fitting import fit, update
    from ihh_er.learning.graphs import learn_graph
    from ihh_er.learning.private import release
    from ihh_er.network.network import Network
    from ihh_er.structure.errors import InputError
    from ihh_er.structure.graph import Graph

__all__ = [
    "CondNormal",
    "Graph",
    "IHH_ER_generative_model_log_prob",
    "IHH_ER_generative_model_sample",
    "InputError",
    "Network",
    "convert_condition_to_int",
    "convert_day_of_week_to_int",
    "convert_int_to_condition",
    "convert_int_to_day_of_week",
    "decode",
    "encode",
    "er",
    "fit",
    "gaussian",
    "infer_direction",
    "inspect",
    "learn_graph",
    "load",
    "log_prob",
    "numpyro_model",
    "predict",
    "query",
    "release",
    "report",
    "sample",
    "save",
    "update",
]

_HOMES = {
    "CondNormal": "generative.gaussian",
    "Graph": "structure.graph",
    "IHH_ER_generative_model_log_prob": "generative.er",
    "IHH_ER_generative_model_sample": "generative.er",
    "InputError": "structure.errors",
    "Network": "network.network",
    "convert_condition_to_int": "generative.er_codes",
    "convert_day_of_week_to_int": "generative.er_codes",
    "convert_int_to_condition": "generative.er_codes",
    "convert_int_to_day_of_week": "generative.er_codes",
    "decode": "files.coding",
    "encode": "files.coding",
    "er": "generative.er",
    "fit": "learning.fitting",
    "gaussian": "generative.gaussian",
    "infer_direction": "learning.direction",
    "inspect": "files.inspection",
    "learn_graph": "learning.graphs",
    "load": "files.models",
    "log_prob": "generative.scoring",
    "numpyro_model": "generative.model",
    "predict": "inference.rows",
    "query": "inference.questions",
    "release": "learning.private",
    "report": "front.report",
    "sample": "generative.sampling",
    "save": "files.models",
    "update": "learning.fitting",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'ihh_er' has no attribute {name!r}")
    home = importlib.import_module(f"ihh_er.{_HOMES[name]}")
    globals()[name] = home if name in ("er", "gaussian") else getattr(home, name)
    return globals()[name]


def __dir__() -> list[str]:
    return list(_HOMES)
