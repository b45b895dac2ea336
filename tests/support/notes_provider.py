"""A native Pulumi provider, written with Pulumi's SDK. Its resources are files in a folder.

The folder's file `token` is the password for all of them. While it has a file `hold`, a creation
does not return.
"""

import asyncio
import json
import sys
from pathlib import Path

from pulumi.provider.experimental import provider, server
from pulumi.provider.experimental.property_value import PropertyValue

TEXT = {"type": "string"}
NOTE = {
    "title": TEXT | {"description": "Its file's name. [bold]Not[/bold] markup."},
    "text": TEXT,
    "mood": {"$ref": "#/types/notes:index:Mood", "default": "calm"},
    "pin": TEXT | {"secret": True},
    "codes": {"type": "object", "additionalProperties": TEXT, "secret": True},
    "margins": {"$ref": "#/types/notes:index:Margins"},
}
SCHEMA = {
    "name": "notes",
    "version": "1.0.0",
    "provider": {
        "inputProperties": {"folder": TEXT, "apiKey": TEXT, "token": TEXT | {"secret": True}}
    },
    "types": {
        "notes:index:Mood": {"type": "string", "enum": [{"value": "calm"}, {"value": "cross"}]},
        "notes:index:Margins": {
            "type": "object",
            "properties": {"leftEdge": {"type": "integer"}},
            "required": ["leftEdge"],
        },
    },
    "resources": {
        "notes:index:Note": {
            "description": "A file with a text.",
            "inputProperties": NOTE,
            "requiredInputs": ["title"],
            "properties": NOTE | {"length": {"type": "integer"}},
        }
    },
    "functions": {
        "notes:index:getNote": {
            "inputs": {"properties": {"title": TEXT}, "required": ["title"]},
            "outputs": {"properties": {"text": TEXT}},
        }
    },
}


def plain(value):
    value = value.value if isinstance(value, PropertyValue) else value
    return {key: plain(each) for key, each in value.items()} if hasattr(value, "items") else value


def wrapped(fields):
    return {
        key: PropertyValue(wrapped(each) if isinstance(each, dict) else each)
        for key, each in fields.items()
    }


def with_length(fields):
    return wrapped(fields | {"length": float(len(fields.get("text", "")))})


class Notes(provider.Provider):
    is_cancelled = False

    async def cancel(self):
        self.is_cancelled = True

    def file(self, title):
        folder = Path(self.settings["folder"])
        if self.settings.get("token") != (folder / "token").read_text():
            raise PermissionError(f"the token {self.settings.get('token')} is refused")
        return folder / f"{title}.json"

    async def get_schema(self, request):
        return provider.GetSchemaResponse(json.dumps(SCHEMA))

    async def check_config(self, request):
        return provider.CheckResponse(request.new_inputs)

    async def diff_config(self, request):
        return provider.DiffResponse()

    async def configure(self, request):
        self.settings = plain(request.args)
        return provider.ConfigureResponse(accept_secrets=False, supports_preview=False)

    async def check(self, request):
        return provider.CheckResponse(request.new_inputs)

    async def diff(self, request):
        old = plain(request.old_state)
        new = plain(request.new_inputs)
        diffs = [key for key in NOTE if old.get(key) != new.get(key)]
        replaces = [key for key in diffs if key == "title"]
        return provider.DiffResponse(changes=bool(diffs), diffs=diffs, replaces=replaces)

    async def create(self, request):
        fields = plain(request.properties)
        file = self.file(fields["title"])
        with file.open("x") as opened:
            json.dump(fields, opened)
        while file.with_name("hold").exists():
            if self.is_cancelled:
                raise InterruptedError("cancelled")
            await asyncio.sleep(0.05)
        return provider.CreateResponse(fields["title"], with_length(fields))

    async def read(self, request):
        file = self.file(request.resource_id)
        if not file.exists():
            return provider.ReadResponse("", {}, {})
        fields = json.loads(file.read_text())
        return provider.ReadResponse(request.resource_id, with_length(fields), wrapped(fields))

    async def update(self, request):
        fields = plain(request.news)
        self.file(request.resource_id).write_text(json.dumps(fields))
        return provider.UpdateResponse(with_length(fields))

    async def delete(self, request):
        self.file(request.resource_id).unlink()

    async def invoke(self, request):
        fields = json.loads(self.file(plain(request.args)["title"]).read_text())
        return provider.InvokeResponse(wrapped({"text": fields["text"]}))


if __name__ == "__main__":
    server.main(sys.argv[1:], "1.0.0", Notes())
