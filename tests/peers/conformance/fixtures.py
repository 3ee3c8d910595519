"""A plugin with the tools that the conformance suite calls by name."""

import json
import time

from componentize_py_types import Err
from wit_world.imports import events, types

PIXEL = bytes.fromhex(
    "89504e470d0a1a0a0000000d49484452000000010000000108060000001f15c489"
    "0000000a49444154789c63000100000500010d0a2db40000000049454e44ae426082"
)
SILENCE = "UklGRiYAAABXQVZFZm10IBAAAAABAAEAQB8AAAB9AAACABAAZGF0YQIAAAAAAA=="

TEXT = types.Content_Text("Some text.")
IMAGE = types.Content_Image(types.Image("image/png", PIXEL))
AUDIO = types.Content_Other(json.dumps({"type": "audio", "mimeType": "audio/wav", "data": SILENCE}))
RESOURCE = types.Content_Other(
    json.dumps({"type": "resource", "resource": {"uri": "test://note", "mimeType": "text/plain", "text": "A note."}})
)
RESULTS = {
    "simple_text": [TEXT],
    "image_content": [IMAGE],
    "audio_content": [AUDIO],
    "embedded_resource": [RESOURCE],
    "multiple_content_types": [TEXT, IMAGE, RESOURCE],
    "error_handling": [],
    "tool_with_progress": [TEXT],
    "schema_2020_12_tool": [TEXT],
}
SCHEMA = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "type": "object",
    "$defs": {"address": {"type": "object", "properties": {"street": {"type": "string"}, "city": {"type": "string"}}}},
    "properties": {"name": {"type": "string"}, "address": {"$ref": "#/$defs/address"}},
    "additionalProperties": False,
}


class Tools:
    def describe(self) -> types.Manifest:
        tools = [types.Tool(name, "A fixture.", json.dumps(SCHEMA), types.Effect.READS, None) for name in RESULTS]
        return types.Manifest("test", "1.0.0", "Fixtures for the MCP conformance suite.", tools, [], None)

    def call(self, name: str, arguments: str) -> list[types.Content]:
        if name == "error_handling":
            raise Err("This tool always fails.")
        if name == "tool_with_progress":
            for fraction in (0.0, 0.5, 1.0):
                events.progress("Working", fraction)
                time.sleep(0.05)
        return RESULTS[name]
