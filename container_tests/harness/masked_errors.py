"""The errors that another one took the place of, as when a `finally` or an `__exit__` raises."""

import ast
import linecache
from traceback import format_exception_only, walk_tb
from typing import List


def masked_by(error: BaseException) -> List[str]:
    """The message of each error that was on its way up when this one was raised. One that was caught is none."""
    messages: List[str] = []
    seen = [error]
    while True:
        earlier = error.__cause__ or error.__context__
        if earlier is None or earlier in seen:
            return messages
        if earlier is not error.__cause__ and isinstance(earlier, Exception) and not _was_caught(earlier, error):
            messages.append("".join(format_exception_only(type(earlier), earlier)))
        seen.append(earlier)
        error = earlier


def _was_caught(earlier: BaseException, error: BaseException) -> bool:
    """Whether `error` came out of an `except` clause of the last function that `earlier` had reached."""
    if error.__suppress_context__ or not earlier.__traceback__:
        return True
    frame = earlier.__traceback__.tb_frame
    lines = [line for other, line in walk_tb(error.__traceback__) if other is frame]
    try:
        tree = ast.parse("".join(linecache.getlines(frame.f_code.co_filename)))
    except (SyntaxError, ValueError):
        return True
    if not (lines and tree.body):
        return True
    handlers = [node for node in ast.walk(tree) if isinstance(node, ast.ExceptHandler)]
    return any(getattr(node, "lineno", None) == lines[-1] for handler in handlers for node in ast.walk(handler))
