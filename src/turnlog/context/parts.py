"""A message's blocks as the two things that any provider takes: text and images."""

from __future__ import annotations

from binascii import b2a_base64
from collections.abc import Callable

from msgspec import Struct

from turnlog.log.values import Json, as_count, as_object, as_text, is_blank, well_formed

IMAGE_TYPES = ("image/png", "image/jpeg", "image/webp", "image/gif")


class Media(Struct, frozen=True):
    """How to reach attachments. Each is given the block that cites one, and None means lost."""

    read: Callable[[Json], bytes | None]
    locate: Callable[[Json], str | None]


class Picture(Struct, frozen=True):
    media_type: str
    base64: str


Part = str | Picture


def parts(message: Json, media: Media) -> list[Part]:
    """Neighbouring texts are joined as they stand, and blank ones are left out."""
    found: list[Part] = []
    text = ""
    for block in message["content"]:
        if type(block) is not dict:
            continue
        is_text = block.get("type") == "text"
        part = as_text(block.get("text")) if is_text else _attached(block, media)
        if isinstance(part, str):
            text += part
        else:
            found += [part] if is_blank(text) else [well_formed(text), part]
            text = ""
    if not is_blank(text):
        found.append(well_formed(text))
    return found


def media_type_of(data: bytes) -> str | None:
    starts = (
        data.startswith(b"\x89PNG"),
        data.startswith(b"\xff\xd8\xff"),
        data[:4] + data[8:12] == b"RIFFWEBP",
        data.startswith(b"GIF8"),
    )
    return next((kind for kind, found in zip(IMAGE_TYPES, starts, strict=True) if found), None)


def _attached(block: Json, media: Media) -> Part:
    kind = block.get("type")
    attachment = as_object(block.get("attachment"))
    name = as_text(attachment.get("name")) or as_text(attachment.get("attachmentId"))[:19]
    if kind == "file":
        path = media.locate(block)
        where = f", readable at {path}" if path else ""
        return f"\n[Attached file {name}, {as_count(attachment.get('bytes'))} bytes{where}]\n"
    if kind != "image":
        return ""
    if block.get("offloaded"):
        return f"\n[Image {name} was removed to save room]\n"
    if attachment.get("mediaType") in IMAGE_TYPES and (data := media.read(block)):
        return Picture(attachment["mediaType"], b2a_base64(data, newline=False).decode())
    return f"\n[Image {name} is no longer available]\n"
