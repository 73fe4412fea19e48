"""Names that programs and stored data depend on. Many derive from Python identifiers.

A rename would change those silently. After an intended change, run this file as a script to
rewrite `public_names.json`, and review the diff.
"""

import ast
import inspect
import json
import re
from pathlib import Path
from typing import get_args

import pytest
import typer.main
from pydantic import BaseModel

import lookalike
import lookalike.client
import lookalike.errors
import lookalike.models
from lookalike.cli.main import app
from lookalike.descriptors.registry import create_generation
from lookalike.domain.records import ArchiveRecord, CollectionRecord, ImageRecord, Stage
from lookalike.models import CollectionOptions
from lookalike.settings import Settings
from lookalike.storage.backups import TABLES
from lookalike_gateway.app import create_app

SNAPSHOT_PATH = Path(__file__).with_name("public_names.json")
ROOT = Path(lookalike.__file__).parents[2]
PROSE_KEYWORDS = {"description", "summary", "title", "example", "examples", "tags"}


def remove_prose(schema, is_name_map=False):
    """Return a JSON `schema` without its documentation. The keys of a `properties` object are names, and stay."""
    if isinstance(schema, list):
        return [remove_prose(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    if "enum" in schema:
        schema = schema | {"enum": sorted(schema["enum"])}
    return {
        key: remove_prose(value, key == "properties" and not is_name_map)
        for key, value in schema.items()
        if is_name_map or key not in PROSE_KEYWORDS
    }


def collect_http_api():
    document = remove_prose(create_app(None).test_client().get("/openapi.json").json)
    operations = {f"{verb} {path}": item for path, verbs in document["paths"].items() for verb, item in verbs.items()}
    return operations | document["components"]["schemas"]


def collect_commands(command=None, path="lookalike"):
    command = command or typer.main.get_command(app)
    options = [(*option.opts, *option.secondary_opts) for option in command.params]
    commands = {path: [name if name.startswith("-") else "ARGUMENT" for names in options for name in names]}
    for name, subcommand in getattr(command, "commands", {}).items():
        commands |= collect_commands(subcommand, f"{path} {name}")
    return commands


def collect_python_api():
    client = lookalike.Client("http://127.0.0.1:1", "key")
    client.close()
    names = {"lookalike": lookalike.__all__, "lookalike.client": lookalike.client.__all__}
    for prefix, owner in {"Client": client, "keys": client.keys, "webhooks": client.webhooks}.items():
        for name, method in inspect.getmembers(owner, inspect.ismethod):
            if not name.startswith("_") or (name == "__init__" and owner is client):
                names[f"{prefix}.{name}"] = list(inspect.signature(method).parameters)
    for name in ("Item", "Manifest", "Report", "Progress"):
        names[name] = list(inspect.signature(getattr(lookalike.client, name)).parameters)
    for name, member in vars(lookalike.errors).items():
        if inspect.isclass(member) and issubclass(member, lookalike.LookalikeError):
            names[name] = [member.code, member.status]
    classes = inspect.getmembers(lookalike.models, inspect.isclass)
    names["lookalike.models"] = [name for name, model in classes if issubclass(model, BaseModel) and model.model_fields]
    return names


def collect_settings():
    return {f"LOOKALIKE_{name.upper()}": str(field.default) for name, field in Settings.model_fields.items()}


def collect_stored_fields():
    fields = {"tables": sorted(TABLES), "stages": get_args(Stage.__value__)}
    for record in (CollectionRecord, ImageRecord, ArchiveRecord):
        schema = record.model_json_schema()
        for name, definition in {record.__name__: schema, **schema["$defs"]}.items():
            if "properties" in definition:
                fields[name] = list(definition["properties"])
    return fields


def collect_generation_parameters():
    return {detail: create_generation(CollectionOptions(detail=detail)).descriptors for detail in ("normal", "high")}


def collect_source_literals():
    """Return the Redis keys, and the `stage` label values of the timing metric, which are spread over the source."""
    sources = [path.read_text() for directory in ("shared", "services") for path in (ROOT / directory).rglob("*.py")]
    calls = [node for source in sources for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Call)]
    stages = {
        node.value
        for call in calls
        if len(call.args) == 2 and ast.unparse(call.args[0]) == "'stage'"
        for node in ast.walk(call.args[1])
        if isinstance(node, ast.Constant)
    }
    keys = {key for source in sources for key in re.findall(r'"(lookalike:[a-z:-]+)"', source)}
    return {"stage labels": sorted(stages - {"copies"}), "Redis keys": sorted(keys)}


COLLECTORS = {
    "HTTP": collect_http_api,
    "command": collect_commands,
    "Python": collect_python_api,
    "settings": collect_settings,
    "stored fields": collect_stored_fields,
    "generation": collect_generation_parameters,
    "literals": collect_source_literals,
}


def collect_names(interface):
    """Return one line of JSON for each name, so that a diff shows which names changed."""
    return {
        name: json.dumps(value, sort_keys=True).replace('"', "'") for name, value in COLLECTORS[interface]().items()
    }


@pytest.mark.parametrize("interface", COLLECTORS)
def test_public_names_match_snapshot(interface):
    assert collect_names(interface) == json.loads(SNAPSHOT_PATH.read_text())[interface]


if __name__ == "__main__":
    snapshot = {interface: collect_names(interface) for interface in COLLECTORS}
    SNAPSHOT_PATH.write_text(json.dumps(snapshot, indent=1, sort_keys=True) + "\n")
