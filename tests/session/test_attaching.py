import base64
import hashlib
import io

import PIL.Image
import pytest
from support.pictures import picture
from support.talk import assert_sound, chat, stored

from turnlog import AttachmentError, File, Image, StorageError, UsageError


def cited(conversation):
    blocks = [block for message in conversation.messages("dsh") for block in message["content"]]
    return [block for block in blocks if "attachment" in block]


def test_an_image_is_cited_by_its_hash_and_is_stored_by_the_barrier(store, patient):
    with patient.session("s") as session:  # noqa: SIM117
        with session.turn(Image(picture(), "C:\\shots\\a.png")) as turn, turn.step("p", "m"):
            [block] = cited(view := store.inspect("s"))
            assert view.attachment(block) == picture()
    assert block["attachment"] == {
        "attachmentId": "sha256:" + hashlib.sha256(picture()).hexdigest(),
        "mediaType": "image/png",
        "bytes": len(picture()),
        "width": 4,
        "height": 2,
        "name": "a.png",
    }


def test_an_image_in_a_result_can_be_read_while_it_is_still_queued(patient):
    with patient.session("s") as session, session.turn("hi") as turn, turn.step("p", "m") as step:
        with step.run(step.tool_call("c", "look")) as run:
            run.result(["here", Image(picture())])
        assert session.attachment(cited(session)[0]) == picture()
    assert_sound(patient)


def test_the_log_never_cites_an_image_that_could_not_be_stored(patient, monkeypatch):
    def refuse(blob):
        raise StorageError("no room")

    with patient.session("s") as session:
        with monkeypatch.context() as patch, pytest.raises(StorageError):
            patch.setattr(patient.backend, "put_blob", refuse)
            chat(session, Image(picture()))
        assert patient.stat("s") is None
    assert len(cited(patient.inspect("s"))) == 1
    assert_sound(patient)


def test_an_inline_image_in_either_providers_shape_becomes_an_attachment(store):
    data = base64.b64encode(picture()).decode()
    openai = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{data}"}}
    stored(store, prompt=[openai, {"type": "image", "source": {"type": "base64", "data": data}}])
    view = store.inspect("s")
    assert [view.attachment(block) for block in cited(view)] == [picture()] * 2


@pytest.mark.parametrize("data", [b"", b"%PDF"])
def test_a_file_comes_back_verbatim_in_v4_and_is_refused_in_v0(store, format, data):
    if format == 0:
        with pytest.raises(UsageError, match="v4"):
            stored(store, prompt=File(data, "a.pdf"))
    else:
        stored(store, prompt=File(data, "a.pdf"))
        view = store.inspect("s")
        assert view.attachment(cited(view)[0]) == data


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        ("../../a.txt", "a.txt"),
        ("a<b>?.txt. ", "a_b__.txt"),
        ("NUL.txt", "_NUL.txt"),
        ("..", "file"),
        ("a\x1b\x00b", "ab"),
        ("é" * 200, "é" * 127),
    ],
    ids=range(6),
)
def test_a_files_name_is_made_safe_for_any_filesystem(given, kept):
    assert File(b"", given).block["attachment"]["name"] == kept


@pytest.mark.parametrize("change", [{"attachmentId": "sha256:../x"}, {"name": "../x"}])
def test_a_reference_that_could_leave_the_store_is_refused(store, change):
    block = {"type": "file", "attachment": File(b"x").block["attachment"] | change}
    with pytest.raises(AttachmentError, match="invalid"):
        store.session("s").attachment(block)


def test_what_is_no_whole_image_or_too_many_is_refused(store):
    for data in (b"", b"text", picture(size=(64, 64))[:200], picture(size=(8193, 1))):
        with pytest.raises(UsageError):
            Image(data)
    with pytest.raises(UsageError, match="at most 20"):
        store.session("s").turn([Image(picture())] * 21)


def test_a_photo_that_its_metadata_turns_is_stored_upright():
    exif = PIL.Image.Exif()
    exif[0x0112] = 6
    image = Image(picture(format="jpeg", exif=exif))
    details = image.block["attachment"]
    assert PIL.Image.open(io.BytesIO(image.blob.data)).size == (2, 4)
    assert (details["width"], details["height"]) == (2, 4)
