const assert = require("node:assert/strict");
const { MemoryProvider, sampleRequest } = require("pulumi-muster/testing");

const signal = new AbortController().signal;

describe("the in-memory provider", () => {
  it("holds a machine in each state until its hook is done", async () => {
    const [booted, deleted] = [Promise.withResolvers(), Promise.withResolvers()];
    const provider = new MemoryProvider({ onBoot: () => booted.promise, onDelete: () => deleted.promise });
    const request = sampleRequest();
    const states = async () => (await provider.list(request.owner, signal)).map(({ state }) => state);

    const promise = await provider.beginCreate(request, signal);
    assert.deepEqual(await states(), ["creating"]);
    booted.resolve();
    const machine = await promise.wait(signal);
    assert.deepEqual(await states(), ["running"]);
    const deleting = provider.delete(machine, signal);
    await new Promise(setImmediate);
    assert.deepEqual(await states(), ["deleting"]);
    deleted.resolve();
    await deleting;
    assert.deepEqual(await states(), []);
  });

  it("fails once with the code it was given, and records the calls", async () => {
    const provider = new MemoryProvider();
    const request = sampleRequest({ name: "one" });
    provider.failNext("beginCreate", { code: "NoCapacity" });
    await assert.rejects(provider.beginCreate(request, signal), { code: "NoCapacity" });
    assert.deepEqual(provider.machines, []);
    await provider.beginCreate(request, signal);
    assert.deepEqual(provider.calls, Array(2).fill({ step: "beginCreate", name: "one" }));
  });

  it("restarts a machine that the test stopped", async () => {
    const provider = new MemoryProvider();
    const machine = await (await provider.beginCreate(sampleRequest(), signal)).wait(signal);
    provider.machines[0].state = "stopped";
    await provider.restart(machine, signal);
    assert.equal(provider.machines[0].state, "running");
  });
});
