"""Putting a denied Responses call back into a request, with a result of the type that answers it."""

from gateway.wire import common
from gateway.wire.jsonio import Object, Path, dig, loads_or_none, string
from gateway.wire.responses.request import APPROVAL
from gateway.wire.view import Request

_STAND_IN_KEYS = ("name", "namespace", "arguments", "input", "action")
# One white pixel: a computer call can only be answered with an image.
_BLANK_SCREEN = (
    "data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGP4DwABAQEAsTj2FAAAAABJRU5ErkJggg=="
)


def restore(item: Object, original: Object) -> None:
    for key in _STAND_IN_KEYS:
        item.pop(key, None)
    if original.get("type") in ("function_call", "custom_tool_call"):
        # A harness that leaves out ids or statuses does so for a reason: the provider stores nothing for it.
        omitted = [key for key in ("id", "status") if key not in item]
        item |= {key: value for key, value in original.items() if key not in omitted}
    else:
        for key in {"call_id", "status"} - original.keys():
            item.pop(key, None)
        item |= original
    if item.get("status") == "incomplete":
        item["status"] = "completed"
    if isinstance(item.get("arguments"), str) and loads_or_none(item["arguments"]) is None:
        item["arguments"] = "{}"


def refuse(sent: Request, path: Path, original: Object, text: str) -> Object | None:
    result = dig(sent.body, *path)
    failure = _failure(result, original, text)
    result.clear()
    result |= failure
    if failure["type"] == "computer_call_output":
        return {"role": "developer", "content": text}
    return None


def _failure(result: Object, original: Object, text: str) -> Object:
    """The result that says the original call failed, from the one that the harness gave its stand-in."""
    call_type = string(original.get("type"))
    call_id = result.get("call_id")
    if result.get("type") == "local_shell_call_output":
        if call_type == "local_shell_call":
            return common.pick(result, "id", "call_id", "type") | {"output": text}
        call_id = call_id or result.get("id")
    if call_type == APPROVAL:
        return {"type": "mcp_approval_response", "approval_request_id": call_id, "approve": False, "reason": text}
    failure = {"call_id": call_id} if call_id else {}
    failure |= _failed_output(call_type, original, text)
    # A program's call is answered to that program.
    caller = original.get("caller") or result.get("caller")
    if dig(caller, "type") == "program":
        failure["caller"] = caller
    return failure


def _failed_output(call_type: str, original: Object, text: str) -> Object:
    match call_type:
        case "shell_call":
            outcome = {"stdout": "", "stderr": text, "outcome": {"type": "exit", "exit_code": 1}}
            return {"type": "shell_call_output", "output": [outcome]}
        case "apply_patch_call":
            return {"type": "apply_patch_call_output", "status": "failed", "output": text}
        case "tool_search_call":
            return {"type": "tool_search_output", "execution": "client", "status": "completed", "tools": []}
        case "custom_tool_call":
            return {"type": "custom_tool_call_output", "output": text}
        case "video_read_call" | "video_metadata_call":
            return {"type": f"{call_type}_output", "execution": "client", "status": "completed", "output": text}
        case "computer_call":
            screenshot = {"type": "computer_screenshot", "image_url": _BLANK_SCREEN}
            output: Object = {"type": "computer_call_output", "output": screenshot}
            if checks := original.get("pending_safety_checks"):
                output["acknowledged_safety_checks"] = checks  # required of the answer, although nothing was done
            return output
    return {"type": "function_call_output", "output": text}
