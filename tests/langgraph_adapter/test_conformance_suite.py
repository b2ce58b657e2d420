import asyncio

from langgraph.checkpoint.conformance import checkpointer_test, validate

from turnlog.integrations.langgraph import TurnlogSaver


def test_the_saver_passes_every_required_test_and_claims_nothing_optional(any_store):
    @checkpointer_test(name="turnlog")
    async def saver():
        yield TurnlogSaver(any_store)

    results = asyncio.run(validate(saver)).results
    assert [failure for result in results.values() for failure in result.failures] == []
    assert sum(result.tests_passed for result in results.values()) == 58
    offered = {name for name, result in results.items() if result.detected}
    assert offered == {"put", "put_writes", "get_tuple", "list", "delete_thread"}
    assert [fault for entry in any_store.list() for fault in any_store.verify(entry).faults] == []
