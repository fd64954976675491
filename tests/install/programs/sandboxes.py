"""Uses both forms of the sandbox on the folder ./data, and prints the state of each run."""

import asyncio
import sys

import s3diode

VERSION = "import sys; sys.version_info[:2]"
COPY = "cp /in/data/a /out/copy"


def blocking():
    with s3diode.Sandbox(inputs="./data", outputs="./blocking") as box:
        assert box.run_python(VERSION).check().value == repr(sys.version_info[:2])
        assert box.run_shell("sleep 999", timeout=0.1).timed_out
        box.run_shell(COPY).check()
        assert box.list_outputs() == [s3diode.Output("s3://blocking/copy", 5, None)]
        assert box.read_output("s3://blocking/copy") == b"input"
    return box.receipt.state


async def awaiting():
    async with s3diode.AsyncSandbox(inputs="./data", outputs="./awaiting") as box:
        assert await box.list_inputs() == [s3diode.Input("s3://data/a", 5)]
        try:
            await asyncio.wait_for(box.run_shell("sleep 999"), 0.1)
        except asyncio.TimeoutError:
            # Cancelling interrupts the command, and the conversation goes on.
            (await box.run_shell(COPY)).check()
    return box.receipt.state


print(blocking(), asyncio.run(awaiting()))
