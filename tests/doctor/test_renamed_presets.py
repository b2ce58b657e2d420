import pytest
from support import logs

import turnlog
from turnlog import doctor


@pytest.mark.parametrize(("version", "now"), [(0, "ptc"), (1, "ptc"), (2, "ptc"), (3, "code")])
def test_upgrading_renames_the_code_preset_of_a_log_before_v3(home, version, now):
    selected = [logs.row("agent-preset/selected", {"agentPreset": name}) for name in ("code", "x")]
    logs.put(home, logs.lines(*selected, version=version, agentPreset="code"), version)
    with turnlog.open(home) as store:
        doctor.upgrade(store, "s")
        header = store.stat("s").header
        assert (header.version, header.agent_preset) == (4, now)
        assert [event.data["agentPreset"] for event in store.events("s")] == [now, "x"]
