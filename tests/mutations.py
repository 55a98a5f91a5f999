"""Seeded damage to JSON values."""

import copy

REPLACEMENTS = [
    *(None, True, False, 0, 1, -1, 2, 10**30, 0.5, -0.5, 1.5, 1.0),
    *("", "text", "7", "agent", "assistant", "action", "main", "git", "final", "high", "error"),
    *([], ["text"], [1], [None], [{}], [["a"]], {}, {"key": "text"}, {"key": 1}, {"key": ["a"]}),
]
REMOVE = object()


def paths(value, prefix=()):
    children = (
        value.items()
        if isinstance(value, dict)
        else enumerate(value)
        if isinstance(value, list)
        else ()
    )
    for key, child in children:
        yield (*prefix, key)
        yield from paths(child, (*prefix, key))


def replaced(value, path, replacement):
    value = holder = copy.deepcopy(value)
    for key in path[:-1]:
        holder = holder[key]
    if replacement is REMOVE:
        del holder[path[-1]]
    else:
        holder[path[-1]] = copy.deepcopy(replacement)
    return value


def mutated(value, dice, times):
    for _ in range(times):
        if not value:
            break
        value = replaced(
            value, dice.choice(list(paths(value))), dice.choice([*REPLACEMENTS, REMOVE])
        )
    return value
