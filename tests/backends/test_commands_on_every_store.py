from support.commands import chat, cli


def test_a_session_is_listed(any_store, location):
    chat(any_store, "trip")
    assert "trip" in cli(location, "ls").output
