"""DSH's registry of workspaces."""

import json
import os


def register(home, workspaces, version=2):
    """`workspaces` gives the sessions of each folder."""
    times = dict.fromkeys(("createdAt", "updatedAt"), "2026-01-01T00:00:00.000Z")
    records = {
        f"w{n}": {"path": str(path), "title": os.path.basename(path), "sessionIds": ids} | times
        for n, (path, ids) in enumerate(workspaces.items())
    }
    document = {
        "unit": {"name": "workspace", "version": version},
        "global": {"initialized": True, "workspaceIds": list(records), "pinnedSessionIds": ["s"]},
        "tables": {"workspaces": records},
    }
    (home / "storages").mkdir(parents=True, exist_ok=True)
    (path := home / "storages/workspace.json").write_text(json.dumps(document))
    return path


def registered(home):
    document = json.loads((home / "storages/workspace.json").read_bytes())
    return {w["path"]: w["sessionIds"] for w in document["tables"]["workspaces"].values()}
