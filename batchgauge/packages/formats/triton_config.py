"""Parse Triton's config.pbtxt, as far as the fields that batchgauge uses."""

import io
import re
from functools import cache
from typing import Any

_TYPES = "INVALID BOOL UINT8 UINT16 UINT32 UINT64 INT8 INT16 INT32 INT64 FP16 FP32 FP64 STRING BF16"
# Each field is (name, type, whether it repeats), as in Triton's model_config.proto.
_MESSAGES = {
    "Config": [
        ("backend", "string", False),
        ("max_batch_size", "int32", False),
        ("default_model_filename", "string", False),
        ("input", "Input", True),
        ("version_policy", "VersionPolicy", False),
    ],
    "Input": [
        ("name", "string", False),
        ("data_type", "DataType", False),
        ("dims", "int64", True),
        ("reshape", "Reshape", False),
    ],
    "Reshape": [("shape", "int64", True)],
    "VersionPolicy": [("specific", "Specific", False)],
    "Specific": [("versions", "int64", True)],
}
# A string, a comment, or the gap in `output [`.
_BEFORE_LIST = re.compile(r""""(?:[^"\\\n]|\\.)*+"?|'(?:[^'\\\n]|\\.)*+'?|#.*|(?<=\w)(?=\s*+\[)""")


def parse(data: bytes) -> dict[str, Any]:
    """Raises `ValueError`, whose text starts with the line and column where they are known."""
    from google.protobuf import json_format, text_format  # Not part of the client's install.

    text = io.TextIOWrapper(io.BytesIO(data), "utf-8-sig", "replace").read()
    # protobuf skips a list that it doesn't know only after a colon, which Triton's docs leave out.
    text = _BEFORE_LIST.sub(lambda match: match[0] or ":", text)
    try:
        config = text_format.Merge(text, _config_class()(), allow_unknown_field=True)
    except (text_format.ParseError, RecursionError) as error:
        raise ValueError(str(error)) from None
    fields: dict[str, Any] = json_format.MessageToDict(config, preserving_proto_field_name=True)
    return fields


@cache
def _config_class() -> Any:
    from google.protobuf import descriptor_pb2, message_factory

    file = descriptor_pb2.FileDescriptorProto(name="triton.proto", syntax="proto3")
    data_type = file.enum_type.add(name="DataType")
    for number, name in enumerate(_TYPES.split()):
        data_type.value.add(name=f"TYPE_{name}", number=number)
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for number, (field, kind, repeats) in enumerate(fields, 1):
            typed = {"type": f"TYPE_{kind.upper()}"} if kind.islower() else {"type_name": kind}
            label = "LABEL_REPEATED" if repeats else "LABEL_OPTIONAL"
            message.field.add(name=field, number=number, label=label, **typed)
    return message_factory.GetMessages([file])["Config"]
