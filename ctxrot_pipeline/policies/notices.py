"""What a model is told when its context has been edited, and how it is asked for a summary."""

from collections import Counter

CLEARED = "[Result removed to save context]"
MIDDLE_CUT = "\n\n[The middle of this text was left out. Ask for a smaller part to see it.]\n\n"
END_CUT = (
    "\n\n[Too large to show: this is the first {shown:,} of {total:,} {unit}. Narrow the request "
    "with a filter, a pattern or a range to see others, and don't guess at what is missing.]"
)
DROPPED = "[The earlier part of this conversation was removed to make room.]"
SUMMARY_FAILED = "[The earlier part of this conversation was removed; no summary could be made.]"
SUMMARY_OPENING = (
    "[The earlier part of this conversation was replaced by these notes. Carry on from them, and "
    "don't redo what they record as done.]\n\n"
)
# How each of the three above begins.
COMPACTED = "[The earlier part of this conversation was "
REQUESTS_KEPT = "\nThe user's messages were kept, and the earlier ones may have been answered."
LOOPING = (
    "[You have made the same calls {times} times, and their results have not changed. Try "
    "something else, or give your answer. If you make them again, this run will be ended.]"
)
THINKING_REMOVED = "[Thinking removed]"
SUMMARY_REQUEST = (
    "The conversation above is about to be removed, and the work will go on from your notes alone. "
    "Write those notes. Give the task and its constraints in full, what has been done and learnt, "
    "what was tried and failed, and the next step. Keep names, paths, ids and numbers exact. "
    "Reply with the notes only, and call no tool."
)

_TOOLS_LISTED = 20
# Of a limit, the room on each side that is kept for the marker.
_MARKER_ROOM = 50


def kept_at_each_end(characters: int) -> int:
    return max(characters // 2 - _MARKER_ROOM, 0)


def kept_at_the_start(characters: int) -> int:
    return max(characters - len(END_CUT), 0)


def tool_reminder(names: list[str]) -> str:
    """A large set is given by its groups, such as `files` for `files.read` and `files_write`."""
    if not names:
        return ""
    if len(names) <= _TOOLS_LISTED:
        return f"\nYou still have these tools: {', '.join(sorted(names))}."
    groups = Counter(name.removeprefix("mcp__").replace(".", "_").split("_")[0] for name in names)
    listed = ", ".join(f"{name} ({count})" for name, count in groups.most_common(_TOOLS_LISTED))
    return f"\nYou still have {len(names)} tools, in groups such as {listed}. Look them up."
