"""The protocol buffers inside TFRecord files. Only the fields that are read are declared."""

import functools
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

_Field = descriptor_pb2.FieldDescriptorProto
# Name, number and type, with `*` for a repeated field. The first seven are tensorflow's, the rest android_env's.
_MESSAGES = {
    "Example": [("features", 1, "Features")],
    "Features": [("feature", 1, "*Entry")],
    "Entry": [("key", 1, "string"), ("value", 2, "Feature")],
    "Feature": [("bytes_list", 1, "BytesList"), ("float_list", 2, "FloatList"), ("int64_list", 3, "Int64List")],
    "BytesList": [("value", 1, "*bytes")],
    "FloatList": [("value", 1, "*float")],
    "Int64List": [("value", 1, "*int64")],
    "Forest": [("windows", 1, "*Window")],
    "Window": [("tree", 11, "Tree")],
    "Tree": [("nodes", 1, "*Node")],
    "Node": [("bounds", 2, "Rect"), ("clickable", 14, "bool"), ("visible", 23, "bool")],
    "Rect": [("left", 1, "int32"), ("top", 2, "int32"), ("right", 3, "int32"), ("bottom", 4, "int32")],
}


@functools.cache
def _classes() -> dict[str, Any]:
    file = descriptor_pb2.FileDescriptorProto(name="records.proto", syntax="proto3")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for field_name, number, kind in fields:
            label = _Field.LABEL_REPEATED if kind.startswith("*") else _Field.LABEL_OPTIONAL
            field, kind = message.field.add(name=field_name, number=number, label=label), kind.removeprefix("*")
            if kind in _MESSAGES:
                field.type, field.type_name = _Field.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = _Field.Type.Value(f"TYPE_{kind.upper()}")
    return message_factory.GetMessages([file], descriptor_pool.DescriptorPool())


def _parse(name: str, content: bytes, what: str) -> Any:
    try:
        return _classes()[name].FromString(content)
    except DecodeError:
        raise ValueError(f"it is not {what}") from None


def example_features(content: bytes) -> dict[str, list[Any]]:
    return {
        entry.key: [*entry.value.bytes_list.value, *entry.value.float_list.value, *entry.value.int64_list.value]
        for entry in _parse("Example", content, "a tf.train.Example").features.feature
    }


def forest_nodes(content: bytes) -> list[tuple[list[Any], bool]]:
    """The corners of each visible node, and whether it is clickable."""
    return [
        ([node.bounds.left, node.bounds.top, node.bounds.right, node.bounds.bottom], node.clickable)
        for window in _parse("Forest", content, "an Android accessibility forest").windows
        for node in window.tree.nodes
        if node.visible
    ]
