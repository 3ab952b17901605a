"""The published schemas, as validators."""

import json

from jsonschema import Draft202012Validator

from devtools.places import ROOT


def published(name):
    schema = json.loads((ROOT / "schemas" / f"{name}.json").read_text(encoding="utf-8"))
    Draft202012Validator.check_schema(schema)
    return Draft202012Validator(schema)
