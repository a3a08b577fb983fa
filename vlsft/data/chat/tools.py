"""Tools, calls and results as text, in the form that Qwen models were trained on and ms-swift writes."""

import json
from typing import Any

from vlsft.data.chat.cells import as_list, as_object, unpack

DEFAULT_SYSTEM = "You are a helpful assistant."

# The model's own chat format: any other wording would be a prompt that it has not seen.
_TOOLS_BLOCK = """

# Tools

You may call one or more functions to assist with the user query.

You are provided with function signatures within <tools></tools> XML tags:
<tools>
%s
</tools>

For each function call, return a json object with function name and arguments within <tool_call></tool_call> XML tags:
<tool_call>
{"name": <function-name>, "arguments": <args-json-object>}
</tool_call>"""


def to_json(value: Any) -> str:
    try:
        return json.dumps(value, ensure_ascii=False)
    except TypeError as error:
        raise ValueError(f"a tool, call or result is not JSON: {error}") from None


def system_with_tools(system: str | None, tools: Any) -> str | None:
    tools = unpack(tools or [], "`tools`")
    listed = [as_object(tool, "a tool") for tool in as_list([tools] if isinstance(tools, dict) else tools, "`tools`")]
    if not listed:
        return system
    wrapped = [
        tool if tool.keys() & {"type", "function"} else {"type": "function", "function": tool} for tool in listed
    ]
    return (DEFAULT_SYSTEM if system is None else system) + _TOOLS_BLOCK % "\n".join(map(to_json, wrapped))


def write_calls(calls: Any) -> str:
    calls = unpack(calls, "a tool call")
    return "\n".join(map(_write_call, calls if isinstance(calls, list) else [calls]))


def _write_call(call: Any) -> str:
    call = as_object(call, "a tool call")
    call = as_object(call.get("function") or call, "a tool call")
    if not call.get("name"):
        raise ValueError("a tool call has no `name`")
    arguments = call.get("arguments") or call.get("parameters") or call.get("input") or {}
    written = to_json({"name": call["name"], "arguments": unpack(arguments, "a tool call's `arguments`")})
    return f"<tool_call>\n{written}\n</tool_call>"
