"""What the readers of all kinds of schema share: names, docs, and a unit's records."""

import re
from collections.abc import Sequence
from typing import Any, cast

from stackwire.catalogue.references import Definition
from stackwire.catalogue.schema_files import compact
from stackwire.generated.records import FieldSchema, RecordSchema, Type

_LONGEST_DOC = 2000
_LONGEST_SUMMARY = 160
_OTHER_LANGUAGES = re.compile(r'<span pulumi-lang-[^>]*?pulumi-lang-hcl="([^"]*)"[^>]*>.*?</span>')
_EXAMPLES = re.compile(r"(\{\{% examples %\}\}|## Example Usage|## Import).*", re.DOTALL)

Keys = tuple[str, ...]
"""The keys that lead to a field."""


class RecordBook:
    """Collects the records of one unit. Equal ones are kept once: schemas repeat a great deal."""

    def __init__(self) -> None:
        self.records: dict[str, RecordSchema] = {}
        self._names: dict[bytes, str] = {}

    def add(self, path: Keys, fields: dict[str, FieldSchema], *, is_open: bool = False) -> Type:
        """Return the type of the record at that path."""
        record: RecordSchema = {"fields": fields}
        if is_open:
            record["open"] = True
        content = compact(record)
        if content not in self._names:
            self._names[content] = self._fresh_name(path)
            self.records[self._names[content]] = record
        return ["record", self._names[content]]

    def definition(self, unit_type: str, kind: str, summary: str, /, **details: Any) -> Definition:
        body = {key: value for key, value in details.items() if value is not None}
        body["records"] = self.records
        return Definition(unit_type, kind, first_sentence(summary), compact(body))

    def _fresh_name(self, path: Keys) -> str:
        steps = ["".join(map(str.capitalize, words_in(step))) for step in path]
        names = ["".join(steps[-length:]) or "Record" for length in range(1, len(steps) + 1)]
        # The first few head the other parts of a unit's page.
        taken = {"Args", "Inputs", "Outputs", "Resource", *self.records}
        fresh = (name for name in names if name not in taken)
        return next(fresh, None) or f"{names[0]}{len(self.records)}"


def field_schema(kind: Type, doc: object = "", **traits: Any) -> FieldSchema:
    """Return a field with those of its traits that are set."""
    given = {"doc": " ".join(tidy_doc(doc).split()), **traits}
    kept = {name: value for name, value in given.items() if value}
    return cast(FieldSchema, {"type": kind, **kept})


def one_of(members: Sequence[Type]) -> Type:
    """Return the type that takes what any member takes."""
    distinct = [each for index, each in enumerate(members) if each not in members[:index]]
    sorts = [each[0].replace("map", "record") for each in distinct if isinstance(each, list)]
    # A value could not be told to be one record, or one list, rather than another.
    is_vague = sorts.count("record") > 1 or sorts.count("list") > 1 or {"hint", "or"} & {*sorts}
    if is_vague or not distinct or "any" in distinct:
        return "any"
    return distinct[0] if len(distinct) == 1 else ["or", *distinct]


def words_in(name: str) -> list[str]:
    """Split a name in any style, like `HTTPRoute` or `s3_bucket`, into lower-case words."""
    spaced = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", " ", name)
    return re.findall(r"[a-z0-9]+", spaced.lower())


def type_word(words: Sequence[str]) -> str:
    """Return a part of a unit's type, which must begin with a letter."""
    joined = "-".join(words)
    return joined if joined[:1].isalpha() else f"x-{joined}".rstrip("-")


def tidy_doc(doc: object) -> str:
    text = _OTHER_LANGUAGES.sub(r"\1", _EXAMPLES.sub("", doc)) if isinstance(doc, str) else ""
    text = text.encode(errors="replace").decode().strip()
    return text if len(text) <= _LONGEST_DOC else f"{text[:_LONGEST_DOC]}…"


def first_sentence(doc: str) -> str:
    sentence = re.split(r"(?<=\.)\s", " ".join(tidy_doc(doc).split()), maxsplit=1)[0]
    return sentence if len(sentence) <= _LONGEST_SUMMARY else f"{sentence[:_LONGEST_SUMMARY]}…"


def rest_of(doc: object) -> str:
    """Return what a doc has beyond its first sentence, or all of it if that is cut short."""
    text = tidy_doc(doc)
    opening = r"\s+".join(map(re.escape, first_sentence(text).split()))
    return re.sub(f"^{opening}", "", text).strip()
