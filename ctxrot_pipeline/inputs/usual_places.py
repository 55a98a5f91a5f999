"""Where agents and tracing tools keep their traces, for a run that names no input."""

import os
from pathlib import Path


def usual_places() -> list[tuple[str, Path]]:
    """Those that exist, each with its tool's name. Only folders of traces are ever listed."""

    def place(variable: str, default: Path) -> Path:
        return Path(os.environ.get(variable) or default).expanduser()

    here, home = Path(), Path.home()
    claude = [
        place("CLAUDE_CONFIG_DIR", each) for each in (home / ".claude", home / ".config/claude")
    ]
    codex = place("CODEX_HOME", home / ".codex")
    opencode = place("XDG_DATA_HOME", home / ".local/share") / "opencode"
    gemini = place("GEMINI_CLI_HOME", home)
    pi = place("PI_CODING_AGENT_DIR", home / ".pi/agent")
    qwen = place("QWEN_RUNTIME_DIR", place("QWEN_HOME", home / ".qwen")) / "projects"
    address = os.environ.get("MLFLOW_TRACKING_URI", "")
    candidates = {
        "DSPy recorder": [here / "ctxrot.db"],
        "MLflow": [here / "mlflow.db", *map(Path, address.split("?")[0].split("sqlite:///")[1:])],
        "Inspect AI": sorted(place("INSPECT_LOG_DIR", here / "logs").glob("*.eval")),
        "Claude Code": [each / "projects" for each in claude],
        "Codex": [codex / "sessions", codex / "archived_sessions"],
        "GitHub Copilot CLI": sorted(
            place("COPILOT_HOME", home / ".copilot").glob("session-state/*/events.jsonl")
        ),
        # Its sandbox on macOS may write only to the cache folder.
        "Gemini CLI": sorted(
            [*gemini.glob(".gemini/tmp/*/chats"), *gemini.glob(".cache/.gemini/tmp/*/chats")]
        ),
        "OpenCode": [opencode / place("OPENCODE_DB", Path("opencode.db"))],
        "Pi": [place("PI_CODING_AGENT_SESSION_DIR", pi / "sessions")],
        "Qwen Code": sorted([*qwen.glob("*/chats"), *qwen.glob("*/subagents")]),
    }
    named = dict.fromkeys((tool, path) for tool, paths in candidates.items() for path in paths)
    return [(tool, path) for tool, path in named if os.access(path, os.F_OK)]
