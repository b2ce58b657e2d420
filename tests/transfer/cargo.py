"""Sessions to carry, and what of a store has to arrive."""

from support.pictures import picture
from support.talk import chat

import turnlog
from turnlog.log.messages import attachment_blocks
from turnlog.storage.attachments import Ref
from turnlog.transfer import copy


def attach(store, id="s", seed="", cwd="/trips"):
    """Add a turn that cites an image and a file."""
    with store.session(id, cwd=cwd) as session:
        chat(session, ["look", turnlog.Image(picture(seed)), turnlog.File(seed.encode(), "a.txt")])


def cargo(store):
    """For each session: its header, its events and the bytes of its attachments."""
    found = {}
    for entry in store.list():
        events = list(store.events(entry))
        refs = map(Ref.of, attachment_blocks([event.data for event in events]))
        blobs = {ref: ref.verified(store.backend.get_blob(ref)) for ref in refs}
        found[entry.id] = (entry.header, events, blobs)
    return found


def ids(store):
    return sorted(entry.id for entry in store.list())


def copy_all(source, destination):
    results = [copy(source, destination, entry) for entry in source.list()]
    assert all(result.ok for result in results), results
    return {result.id: result.outcome for result in results}
