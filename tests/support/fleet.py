"""One worker of a fleet. It notes in a file what it was promised, and what it met.

python -m support.fleet LOCATION SESSIONS NOTES
"""

import json
import logging
import os
import random
import sys
import time
from contextlib import ExitStack, suppress

import turnlog


def work(location, sessions, notes):
    logging.disable()
    with open(notes, "ab", buffering=0) as file:

        def note(*what):
            file.write(json.dumps([os.getpid(), *what]).encode() + b"\n")

        while True:
            # The server may be down just when it starts.
            with suppress(turnlog.StorageError), turnlog.open(location, window_ms=20) as store:
                while True:
                    try:
                        _round(store, random.sample(range(int(sessions)), 4), note)
                    except turnlog.SessionLockedError as error:
                        note("fenced" if "taken over" in str(error) else "refused")
                    except (turnlog.SessionExistsError, turnlog.StorageError):
                        note("refused")


def _round(store, numbers, note):
    """It keeps several turns open at once, so that wherever it is stopped it has some."""
    with ExitStack() as stack:
        turns = []
        for number in numbers:
            try:
                session = stack.enter_context(store.session(f"s{number}"))
            except turnlog.SessionLockedError:
                note("refused")
                continue
            if session.recovery.closers:
                note("took over", session.id)
            token = os.urandom(8).hex()
            turn = stack.enter_context(session.turn(f"ask {token}"))
            turns.append((session, token, stack.enter_context(turn.step("p", "m"))))
            note("said", session.id, f"ask {token}")
        for session, token, step in turns:
            time.sleep(0.1)
            step.text(f"reply {token}")
            with step.run(step.tool_call(token, "book")) as run:
                note("said", session.id, f"reply {token}")
                run.result(f"done {token}")
    for session, token, _ in turns:
        note("said", session.id, f"done {token}")


if __name__ == "__main__":
    work(*sys.argv[1:])
