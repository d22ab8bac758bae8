const assert = require("node:assert/strict");
const { once } = require("node:events");
const http = require("node:http");
const { connect } = require("../../dist/kube/api");
const { clusterClock } = require("../../dist/kube/clusterClock");
const { loadKubeconfig } = require("../../dist/kube/kubeconfig");

const HOUR_MS = 3_600_000;

/** `ask` lets `tookMs` pass on a server whose clock is `aheadMs` ahead of the true time. `error` is the clock's. */
function bench() {
  const world = { time: 1_800_000_000_000, localAhead: 0 };
  let server;
  const request = async (_request, _signal, onDate) => {
    const date = Math.floor((world.time + server.aheadMs) / 1000) * 1000;
    world.time += server.tookMs;
    onDate(date);
  };
  const { clock, transport } = clusterClock({ now: () => world.time + world.localAhead }, { request });
  const ask = (aheadMs = 0, tookMs = 50) => ((server = { aheadMs, tookMs }), transport.request({}));
  return { world, ask, error: () => Math.abs(clock.now() - world.time) };
}

describe("the cluster's clock", () => {
  it("follows the Date header of a server's first answer", async () => {
    const server = http.createServer((_request, response) => {
      response.setHeader("Date", new Date(Date.now() - HOUR_MS).toUTCString()).end("{}");
    });
    await once(server.listen(0, "127.0.0.1"), "listening");
    const kubeconfig = JSON.stringify({
      "current-context": "c",
      contexts: [{ name: "c", context: { cluster: "c" } }],
      clusters: [{ name: "c", cluster: { server: `http://127.0.0.1:${server.address().port}` } }],
    });
    const api = connect(loadKubeconfig({ kubeconfig }), { signal: new AbortController().signal });
    try {
      await api.serverVersion();
      assert.equal(Math.round((Date.now() - api.options.clock.now()) / 60_000), 60);
    } finally {
      api.close();
      server.close();
    }
  });

  it("is not moved by a slow answer, nor by one of several servers that is off", async () => {
    const { ask, error } = bench();
    await ask(0, 25_000);
    for (let turn = 0; turn < 100; turn++) await ask(turn % 10 === 9 ? 0 : HOUR_MS, 2000);
    assert.equal(error(), 0);
  });

  it("does not go back with this computer's, and recovers from a jump forward within two minutes", async () => {
    const { world, ask, error } = bench();
    await ask();
    world.localAhead = -HOUR_MS;
    assert.equal(error(), 0);
    world.localAhead = HOUR_MS;
    for (let turn = 0; turn < 120; turn++) await ask(0, 1000);
    assert.ok(error() <= 1000);
  });
});
