"""The types of item in OpenAI Responses, by how each is treated. A test holds them to the SDK's."""

ARGUMENTS = {"function_call": "arguments", "custom_tool_call": "input"}
"""Calls to the application's tools, and where each has its arguments."""
OUTPUTS = ("function_call_output", "custom_tool_call_output")
BUILT_IN_CALLS = ("shell_call", "local_shell_call", "apply_patch_call")
BUILT_IN_OUTPUTS = tuple(f"{kind}_output" for kind in BUILT_IN_CALLS)

HOSTED = ("web_search_call", "file_search_call", "code_interpreter_call", "image_generation_call", "mcp_call")
"""Each holds a call and its result, and needs an id."""
PAIRED = ("computer_call", "program", "mcp_approval_request", "clock_call", "video_metadata_call", "video_read_call")
"""Each needs an id, and another item answers it."""
ANSWERS = (
    *("computer_call_output", "program_output", "mcp_approval_response", "clock_call_output"),
    *("video_metadata_call_output", "video_read_call_output", "tool_search_output"),
)
"""Passed on as they are, and kept with the item before them."""

DIRECTIVES = ("additional_tools", "configuration_update", "compaction_trigger")
"""The application's, like a system message."""
REPLIES = (
    *("reasoning", "compaction", "item_reference", "tool_search_call", "mcp_list_tools"),
    *("reasoning_deadline", "current_time_reminder"),
)
"""The other parts of a reply. An item of an unknown type is taken for one."""
