// Helm writes last_deployed by the clock of the computer that it runs on.
const assert = require("node:assert/strict");
const { connectOver } = require("../../dist/kube/api.js");
const { settledHistory } = require("../../dist/lifecycle/charts/pending.js");

describe("a helm that has just started on this computer, whose clock is ten minutes behind", () => {
  it("is waited for", async () => {
    const serverTime = () => Date.now() + 600_000;
    const record = { info: { status: "pending-upgrade", last_deployed: new Date().toISOString() } };
    const labels = { version: "2", status: "pending-upgrade" };
    const creationTimestamp = new Date(serverTime()).toISOString();
    const secret = {
      metadata: { name: "s", labels, creationTimestamp },
      data: { release: btoa(btoa(JSON.stringify(record))) },
    };
    const transport = {
      async request({ method, body }, _signal, onDate) {
        onDate?.(serverTime());
        if (method === "GET") return { items: [secret], metadata: { resourceVersion: "1" } };
        Object.assign(labels, body.metadata.labels);
        return secret;
      },
      async watch(_request, onEvent) {
        if (labels.status === "pending-upgrade") labels.status = "deployed";
        onEvent({ type: "MODIFIED", object: secret });
        await new Promise(() => {});
      },
    };
    const api = connectOver(transport, { signal: new AbortController().signal });
    const log = { info() {}, warn() {} };
    const [latest] = await settledHistory({ api, log }, { name: "app", namespace: "default", timeout: 300_000 });
    assert.equal(latest.status, "deployed");
  });
});
