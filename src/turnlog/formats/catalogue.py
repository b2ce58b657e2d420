"""The event types that each generation knows. Any other must be marked ignorable."""

from __future__ import annotations

_V0_TABLE = """
    agent-preset/selected        agentPreset
    agent/inbox/spliced          target start inserted removedCount? outcome?
    approval/asked               id toolName callId? reason?
    approval/decided             id outcome
    approval/policy              policy source?
    assistant/chunk              turn step chunk
    assistant/message            turn step message usage? interrupted?
    command/done                 commandId kind text? sourceEventSeq?
    command/run                  commandId name source args?
    compaction/end               compactionId turn sourceCommandId? error?
    compaction/prune             shadowedRange shadowedSeqs shadowedTokenCount
    compaction/start             compactionId turn sourceCommandId?
    compaction/summary           compactionId summary shadowedRange shadowedSeqs \
        shadowedTokenCount provider model sourceCommandId? maxTokens? usage? rawOutput? \
        llmStreamCall?
    feedback/record              text
    goal/change                  kind version operation goal? roundsStarted? createdAt? \
        updatedAt? cleared? clearedAt?
    hook/invoked                 turn point dialect handlerId matcher?
    hook/result                  turn point handlerId decision durationMs exitCode? stderrSummary?
    llm/retry                    retryId turn step provider mode policyKey retry delayMs failure \
        maxRetries?
    llm/retry-started            retryId turn step retry
    model/selection              provider model reasoningEffort?
    permission/preset            preset
    plan/mode                    active
    request/context              provider model contextWindow?
    request/header               header reason startsSeries?
    sandbox/mode                 mode source?
    schedule/change              version operation schedule? id? acceptedAt?
    session-log-deepseek/delivery-accepted  sessionId throughSeq
    session/end-seed
    session/title                title messageSeqs source
    session/title-llm-request    titleProvider messageSeqs route system messages maxTokens
    step/end                     turn step
    step/start                   turn step
    subagent/descriptor          mode version provider label? agentProvider? agentModel? \
        agentReasoningEffort? persona? toolFilter?
    subagent/model-selection-policy  allowedModels
    team/member                  version teamId member
    team/message/delivered       version teamId messageId targetId
    team/message/queued          version teamId message
    team/task                    version teamId task
    todo/write                   todos
    tool-workflow/agent-end      runId seq outcome
    tool-workflow/agent-start    runId seq label childId phase?
    tool-workflow/run-end        runId stopReason
    tool-workflow/run-start      runId name
    tool/call                    turn step callId name arguments
    tool/code-dispatch           rootCallId parentCallId subCallId name arguments isError content
    tool/code-dispatch-start     rootCallId parentCallId subCallId name arguments
    tool/result                  turn step message error? meta?
    turn/end                     turn reason
    turn/start                   turn
    user/message                 id role content source
    web/deepseek-search-llm-request  endpoint apiVersion body
"""

V0_KEYS = {kind: keys for kind, *keys in map(str.split, _V0_TABLE.strip().splitlines())}
"""The exact members of each v0 event's data. Those that end in `?` may be left out."""

RENAMED_IN_V3 = {
    "tool/code-dispatch": "tool/ptc-dispatch",
    "tool/code-dispatch-start": "tool/ptc-dispatch-start",
}

V0_TYPES = frozenset(V0_KEYS)
V2_TYPES = (V0_TYPES - {"assistant/chunk"}) | {
    *("assistant/attempt", "feedback/message-put", "feedback/message-delete"),
}
V3_TYPES = (V2_TYPES - set(RENAMED_IN_V3)) | {
    *RENAMED_IN_V3.values(),
    *("system/message", "deliverables/presented", "subagent/catalog"),
    *("image/offload", "workspace/changes"),
}
V4_TYPES = V3_TYPES | {
    *("developer/message", "job/registered", "job/settled", "working-directory/change"),
}
