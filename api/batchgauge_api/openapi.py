"""The OpenAPI parts that FastAPI can't infer: streamed bodies, errors, auth and formats."""

from importlib.metadata import version
from typing import Any

from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi
from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from batchgauge.webhook import NewWebhook
from batchgauge_api import problems
from batchgauge_api.submit.forms import JobRequest
from batchgauge_api.submit.rerun import RerunRequest
from batchgauge_store.queue.jobs import Progress

Responses = dict[int | str, dict[str, Any]]

_REF = "#/components/schemas/{model}"
_FILE = {"type": "string", "format": "binary"}
_RAW = {"application/octet-stream": {"schema": _FILE}}
_PROBLEM = {problems.MEDIA_TYPE: {"schema": {"$ref": _REF.format(model="ProblemDetails")}}}
_EVENT = {
    "oneOf": [
        {
            "type": "object",
            "required": ["event", "id", "data"],
            "properties": {
                "event": {"const": event},
                "id": {"type": "string"},
                "data": {
                    "type": "string",
                    "contentMediaType": "application/json",
                    "contentSchema": {"$ref": _REF.format(model=model)},
                },
            },
        }
        for event, model in (("progress", "Progress"), ("end", "Job"))
    ]
}
_EVENT_STREAM = {"itemSchema": _EVENT, "schema": {"type": "array", "items": _EVENT}}
_FORM = {
    "type": "object",
    "required": ["package"],
    "additionalProperties": False,
    "properties": {
        "package": {**_FILE, "description": "The model, or an archive that holds it."},
        "config": {"type": "string", "description": "JSON or YAML, as a field or a file."},
        "samples": {"type": "array", "items": _FILE, "description": ".npz or .safetensors files."},
        "dataset": {"type": "array", "items": _FILE, "description": "Real rows to judge outputs."},
        "baseline": {**_FILE, "description": "The model to compare with."},
    },
}

PROBLEMS: Responses = {
    "4XX": {"description": "Refused. `code` and `detail` say why.", "content": _PROBLEM},
    "5XX": {"description": "Try again after `Retry-After` seconds.", "content": _PROBLEM},
}
RESULTS: Responses = {
    200: {
        "content": {
            "application/yaml": {"schema": {"$ref": _REF.format(model="ProfilingResults")}},
            "text/csv": {"schema": {"type": "string"}},
        }
    }
}
EVENTS: Responses = {
    200: {"content": {"text/event-stream": _EVENT_STREAM}},
    204: {"description": "The job has ended, and no event is left."},
}
BYTES: Responses = {200: {"content": _RAW}}
BYTES_BODY = {"requestBody": {"required": True, "content": _RAW}}
SUBMISSION = {
    "requestBody": {
        "required": True,
        "content": {
            "multipart/form-data": {"schema": _FORM},
            "application/json": {"schema": {"$ref": _REF.format(model="JobRequest")}},
        },
    },
    "responses": {"202": {"headers": {"Location": {"schema": {"type": "string"}}}}},
}


def json_body(model: type[BaseModel], *, required: bool = True) -> dict[str, Any]:
    schema = {"$ref": _REF.format(model=model.__name__)}
    content = {"application/json": {"schema": schema}}
    return {"requestBody": {"required": required, "content": content}}


def also(*media_types: str) -> Responses:
    return {200: {"content": {kind: {"schema": {"type": "string"}} for kind in media_types}}}


def describe(app: FastAPI) -> dict[str, Any]:
    description = get_openapi(
        title="batchgauge",
        version=version("batchgauge"),
        summary="Profile, audit and gate PyTorch models on your own GPUs.",
        routes=app.routes,
    )
    models = (JobRequest, RerunRequest, NewWebhook, problems.ProblemDetails, Progress)
    _, unseen = models_json_schema([(model, "validation") for model in models], ref_template=_REF)
    components = description["components"]
    components["schemas"] = dict(sorted((components["schemas"] | unseen["$defs"]).items()))
    components["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    # The empty alternative is a service without tokens.
    description["security"] = [{"token": []}, {}]
    return description
