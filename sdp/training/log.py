"""Progress messages of training. Nothing here configures `logging`."""

import logging
import sys

from structpred.files import escape_control_characters

logger = logging.getLogger("sdp.training")


def log_progress(message: str) -> None:
    """Pass an `INFO` record to the logger's own handlers, or print `message` if it has none.

    Only the logger's own level counts: the root's default, `WARNING`, would hide all progress.
    """
    if logger.level > logging.INFO or logger.manager.disable >= logging.INFO:
        return
    if logger.handlers:
        logger.handle(logger.makeRecord(logger.name, logging.INFO, __file__, 0, message, (), None))
    else:
        print(escape_control_characters(message), file=sys.stderr, flush=True)
