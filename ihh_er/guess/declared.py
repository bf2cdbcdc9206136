"""What a database declares is stated, and not guessed: its keys, its links and its types."""

from ihh_er.guess.draft import Draft


def apply_declarations(draft: Draft) -> None:
    """States each table's constraints, wherever the spec itself says nothing."""
    for stem, reader in draft.readers.items():
        declared = reader.files[0].form[0].declared
        if declared is None or not reader.files[0].size:
            continue
        draft.set_table(stem, None, key=list(declared.key), unique=list(map(list, declared.unique)))
        for name, kind in declared.types.items():
            # Only a time is settled by its type. A number or a text may be a key, a code or more.
            if kind.name in ("Date", "DateTime", "Time"):
                draft.set_column(stem, name.strip(), None, kind="time")
        for key in declared.foreign_keys:
            if draft.readers[key.table].files[0].size:
                for name, target in zip(key.columns, key.targets, strict=True):
                    draft.set_column(stem, name.strip(), None, references=f"{key.table}.{target}")
