import json

import pytest
from shapes import ONE, SHAPES, TWO, stored_bytes
from support import logs
from support.commands import cli

import turnlog
from turnlog import doctor


def mended(home, name):
    build, version, *_ = SHAPES[name]
    build(home, version)
    cli(home, "doctor", "--fix", "--yes")
    return logs.inspect(home)


@pytest.mark.parametrize("name", SHAPES)
def test_a_shape_is_named_then_mended_once_and_undone_to_the_byte(name, home):
    build, version, kind, said = SHAPES[name]
    build(home, version)
    before = stored_bytes(home)
    with turnlog.open(home) as store:
        found = {f.kind for e in store.list() for f in doctor.repair(store, e).findings}
        assert kind in found if kind else not found
        assert logs.said(store.inspect("s")) == said
        assert not any(store.verify(entry).faults for entry in store.list())
        after = stored_bytes(home)
        assert (after == before) == (kind is None)
        assert doctor.repair(store, "s").findings == ()
        assert stored_bytes(home) == after
        doctor.undo(store, "s")
    assert stored_bytes(home) == before


def test_a_blanked_call_gets_the_id_and_name_that_were_streamed(home, format):
    call = mended(home, f"v{format}-id_only_in_the_stream").messages("dsh")[1]["content"][0]
    assert (call["id"], call["name"]) == ("c", "look")


def test_cut_off_arguments_are_kept_inside_valid_json(home, format):
    call = mended(home, f"v{format}-cut_off_arguments").messages("dsh")[1]["content"][0]
    assert json.loads(call["arguments"]) == {"raw_arguments": '{"a":"x'}


@pytest.mark.parametrize("name", ["started_call_unanswered", "deleted_call_and_result"])
def test_a_result_that_is_added_never_claims_success(home, format, name):
    assert mended(home, f"v{format}-{name}").messages("dsh")[2]["isError"] is True


def test_a_message_gets_the_same_id_in_the_inbox_and_on_the_surface(home):
    id = mended(home, "v4-queued_without_id").messages("dsh")[0]["id"]
    with turnlog.open(home) as store:
        assert next(store.events("s")).data["inserted"][0]["id"] == id


@pytest.mark.parametrize("name", ["queueing_of_a_prompt_lost", "taking_of_a_prompt_lost"])
def test_a_hole_leaves_no_prompt_queued_for_dsh_to_carry_out_again(home, name):
    mended(home, f"v4-{name}")
    with turnlog.open(home) as store:
        splices = [e.data for e in store.events("s") if e.type == "agent/inbox/spliced"]
    assert sum(len(splice["inserted"]) - splice.get("removedCount", 0) for splice in splices) == 0


def test_half_an_emoji_in_an_id_does_not_make_the_old_generation_seem_longer(home):
    mended(home, "v0-half_emoji_in_an_id")
    with turnlog.open(home) as store:
        assert [entry.id for entry in store.list()] == ["s"]


def test_generations_that_diverge_become_two_sessions(home):
    mended(home, "v0-generations_diverge")
    with turnlog.open(home) as store:
        histories = sorted(logs.said(store.inspect(entry)) for entry in store.list())
    assert histories == [ONE + TWO, [*ONE, "ask other", "", "found other", "answer other"]]
