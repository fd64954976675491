"""A Strands agent with that framework's tool for AgentCore. A script takes the place of the model."""

import json

from strands import Agent
from strands.models import Model
from strands_tools.code_interpreter import AgentCoreCodeInterpreter

# Each action, and a text that its result has to have.
STEPS = [
    ({"type": "writeFiles", "content": [{"path": "sales.csv", "text": "30\n47\n"}]}, "wrote all 1 files"),
    ({"type": "listFiles"}, "file:///sales.csv"),
    ({"type": "executeCode", "code": "total = sum(map(int, open('sales.csv')))"}, "'text': ''"),
    ({"type": "executeCode", "code": "print(total, file=open('/out/answer', 'w'))\ntotal"}, "'text': '77'"),
    ({"type": "readFiles", "paths": ["sales.csv"]}, "30\\n47"),
    ({"type": "removeFiles", "paths": ["sales.csv"]}, "removed all 1 files"),
    ({"type": "executeCommand", "command": "cat sales.csv"}, "No such file"),
]


def results_in(messages):
    return [
        block["toolResult"] for message in messages for block in message["content"] if "toolResult" in block
    ]


class Script(Model):
    def get_config(self):
        return {}

    def update_config(self, **_):
        raise NotImplementedError

    def structured_output(self, *_, **__):
        raise NotImplementedError

    async def stream(self, messages, *_, **__):
        step = len(results_in(messages))
        yield {"messageStart": {"role": "assistant"}}
        if step == len(STEPS):
            yield {"contentBlockDelta": {"delta": {"text": "done"}}}
            yield {"contentBlockStop": {}}
            yield {"messageStop": {"stopReason": "end_turn"}}
            return
        arguments = json.dumps({"code_interpreter_input": {"action": STEPS[step][0]}})
        yield {
            "contentBlockStart": {"start": {"toolUse": {"toolUseId": f"{step}", "name": "code_interpreter"}}}
        }
        yield {"contentBlockDelta": {"delta": {"toolUse": {"input": arguments}}}}
        yield {"contentBlockStop": {}}
        yield {"messageStop": {"stopReason": "tool_use"}}


interpreter = AgentCoreCodeInterpreter(region="us-west-2", persist_sessions=False)
agent = Agent(model=Script(), tools=[interpreter.code_interpreter], callback_handler=None)
agent("Add up the sales.")
for result, (_, wanted) in zip(results_in(agent.messages), STEPS, strict=True):
    assert result["status"] == "success", result
    assert wanted in result["content"][0]["text"], result
(session,) = interpreter.list_local_sessions()["content"][0]["json"]["sessions"]
interpreter.cleanup_platform()
print(session["sessionId"])
