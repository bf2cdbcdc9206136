"""Model files of earlier format versions, rewritten as the next version."""

from typing import Any

from ihh_er.base.limits import MAX_TABLE_CELLS

Saved = dict[str, Any]


def _from_version_1(saved: Saved) -> Saved:
    """Version 1 had one prior for all columns, no pooling, no numbers and no blank states."""
    prior = saved["prior"]

    def with_prior(statistics: Saved) -> Saved:
        if "zeros" in statistics:
            return {"pooled": False} | {
                part: with_prior(statistics[part]) for part in ("zeros", "logs")
            }
        return statistics | {"prior": prior}

    def column(entry: Saved) -> Saved:
        tag = "table" if entry["kind"] == "categorical" else entry["kind"]
        return entry | {
            "ranges": None,
            "blank_state": False,
            "features": None,
            "family": "given" if prior is None else tag,
            "parameters": with_prior(entry),
            "completions": list(map(with_prior, entry["completions"])),
        }

    columns = list(map(column, saved["columns"]))
    return saved | {"version": 2, "order": [entry["name"] for entry in columns], "columns": columns}


def _from_version_2(saved: Saved) -> Saved:
    """Version 2 had no packed arrays, and its releases were of given graphs over labels."""
    privacy = saved["privacy"] and saved["privacy"] | {"delta": 0, "charges": [], "accuracy": None}
    return saved | {"version": 3, "privacy": privacy}


def _from_version_3(saved: Saved) -> Saved:
    """Version 3 did not name its uncertainty, which followed from its other keys."""
    reading, spec = dict(saved["reading"] or {}), dict(saved["spec"])
    is_learned, effects = reading.pop("is_learned", False), reading.pop("design_effects", {})
    uncertainty = (
        "release noise" if saved["privacy"] else "row counts" if is_learned else "posterior"
    )
    if is_learned and effects:  # an answer took the largest among its target's ancestors
        effects = dict(effects)
        for entry in saved["columns"]:
            effects[entry["name"]] = max(effects[x] for x in (entry["name"], *entry["parents"]))
    if reading and not effects and spec.get("unit") == "Patient ID":  # the ER model's, never used
        del spec["unit"]
    return saved | {
        "version": 4,
        "reading": reading if saved["reading"] else saved["reading"],
        "spec": spec,
        "uncertainty": "none" if saved["prior"] is None else uncertainty,
        "design_effects": effects,
        "columns": list(map(_with_no_exceptions, saved["columns"])),
        "mean_effects": {},
        "links": [],
    }


def _with_no_exceptions(entry: Saved) -> Saved:
    """A regression of version 3 had no exceptions and no comparisons."""
    if entry["family"] not in ("regression", "regression of draws"):
        return entry
    added: Saved = {
        "comparisons": [],
        "exception_terms": [],
        "exceptions": [],
        "exception_sd": [[], []],
    }
    if errors := entry["parameters"].get("weight_errors"):
        draws = errors["shape"][0] if isinstance(errors, dict) else len(errors)
        added["exception_errors"] = [[]] * min(draws, MAX_TABLE_CELLS)
    return entry | {"parameters": entry["parameters"] | added}


def _from_version_4(saved: Saved) -> Saved:
    """Version 4 had no pair tables."""
    return saved | {"version": 5, "pair_tables": []}


MIGRATIONS = (_from_version_1, _from_version_2, _from_version_3, _from_version_4)
