// A beforeNodes chart waits for the Nodes that it may have broken, and for no others.
const assert = require("node:assert/strict");
const { setTimeout: delay } = require("node:timers/promises");
const { readHistory } = require("../../dist/lifecycle/charts/history");
const { Nodes } = require("../../dist/kube/kinds");
const { handler } = require("../../dist/resources/release/handler");
const { startControlPlane } = require("../support/controlPlane");
const { eventually } = require("../support/eventually");
const { drive } = require("./driver");
const fixtures = require("./fixtures");

const { configMap, deployment, job, refused } = fixtures;
const STILL_LOST = /not Ready again after 1s[^]*turned NotReady since this change was first tried: a, b\./;

describe("a beforeNodes release whose workers turn NotReady", () => {
  let plane, pods, namespace;
  let count = 0;
  before(async () => {
    plane = await startControlPlane();
    pods = await fixtures.runPods(plane.api);
  });
  // The taint keeps the scheduler away, so that pods are left to `runPods`.
  const join = (name) =>
    plane.api.create(Nodes, { metadata: { name }, spec: { taints: [{ key: "test", effect: "NoSchedule" }] } });
  async function report(status, names = ["a", "b"]) {
    const conditions = [{ type: "Ready", status, lastTransitionTime: new Date() }];
    for (const name of names) await plane.api.patch(Nodes, { name }, { status: { conditions } }, "status");
  }
  beforeEach(async () => {
    namespace = `case-${++count}`;
    await Promise.all(["a", "b"].map(join));
    await report("True");
  });
  afterEach(() => Promise.all(["a", "b", "c"].map((name) => plane.api.delete(Nodes, { name }))));
  after(() => plane?.stop());

  for (const version of fixtures.HELM_VERSIONS) {
    describe(`with Helm ${version}`, () => {
      const itOnce = version === fixtures.HELM_VERSIONS[0] ? it : () => {};
      let box, subject, restoreEnvironment;
      before(async () => {
        box = await fixtures.helmSandbox(version);
        restoreEnvironment = fixtures.setEnvironment(box.env);
      });
      beforeEach(() => {
        const inputs = { kubeconfig: plane.kubeconfig, name: "network", namespace, beforeNodes: true };
        subject = drive(handler, { ...inputs, chart: box.chart("any") });
      });
      after(() => [restoreEnvironment, box.remove].forEach((step) => step()));

      const network = (n, ...more) => ({ values: { objects: [configMap("network", { n: `${n}` }), ...more] } });
      const gated = (...more) => network(2, job(`gate-${count}`, "slow", "post-install,post-upgrade"), ...more);
      const retry = (inputs = gated()) => subject.up({ ...inputs, timeout: "1s" });
      const failingHook = fixtures.annotated(refused, {
        "helm.sh/hook": "post-install,post-upgrade",
        "helm.sh/hook-weight": "1",
      });
      /** A change that fails after `event` has happened in the middle of it. */
      async function failAfter(event) {
        const running = subject.up(gated(failingHook));
        await pods.started(`gate-${count}`);
        await event();
        await pods.finish(`gate-${count}`);
        await assert.rejects(running, /"refused" is invalid/);
      }

      it("fails in every retry of an upgrade, and succeeds with a chart that brings them back", async () => {
        await subject.up(network(1));
        await failAfter(() => report("False"));
        await assert.rejects(retry(), STILL_LOST);
        await assert.rejects(retry(network(3)), STILL_LOST);
        const running = subject.up(network(4, deployment("agent", "ready")));
        await eventually("it waits", () => /waiting for Nodes/.test(subject.statuses.join()));
        await report("True");
        await running;
        await report("Unknown");
        await retry(network(5));
      });

      it("fails in every retry of a first install, and can be taken off the list", async () => {
        await failAfter(() => report("Unknown"));
        for (let round = 0; round < 2; round++) await assert.rejects(retry(), STILL_LOST);
        await subject.drop();
        assert.deepEqual(await readHistory(plane.api, { name: "network", namespace }), []);
      });

      itOnce("can be reverted, even when the good revision has left the history", async () => {
        await subject.up(network(1));
        await failAfter(() => report("Unknown"));
        for (let round = 0; round < 5; round++) await assert.rejects(retry(network(2)), STILL_LOST);
        await retry(network(1));
        assert.match(subject.warnings.join(), /is reverted, and does not wait for these NotReady Nodes: a, b/);
        await retry(network(2));
      });

      itOnce("waits for the Nodes that have replaced those of an earlier attempt", async () => {
        await subject.up(network(1));
        await failAfter(() => report("Unknown"));
        for (const name of ["a", "b"]) await plane.api.delete(Nodes, { name }).then(() => delay(1000));
        await Promise.all(["a", "b"].map(join));
        await report("True");
        await failAfter(() => report("False"));
        await assert.rejects(retry(), STILL_LOST);
      });

      itOnce("goes on with wait: false, as its error says", async () => {
        await failAfter(() => report("Unknown"));
        await assert.rejects(retry(), /set wait: false/);
        await retry({ ...network(2), wait: false });
        await retry(network(2));
      });

      itOnce("fails although all of the chart is ready, and again after that run is stopped", async () => {
        await subject.up(network(1));
        const stopping = new AbortController();
        const running = subject.up(gated(), stopping.signal);
        await pods.started(`gate-${count}`);
        await report("False", ["a"]);
        await pods.finish(`gate-${count}`);
        await Promise.race([running, eventually("it waits", () => /waiting for Nodes/.test(subject.statuses.join()))]);
        stopping.abort(new Error("stopped"));
        await assert.rejects(running, /stopped/);
        await assert.rejects(retry(), /Waiting for revision 2 .* not Ready again[^]*first tried: a\./);
      });

      itOnce("does not wait for those that died after an upgrade had failed", async () => {
        await subject.up(network(1));
        await failAfter(() => {});
        await report("Unknown");
        await retry(network(2, deployment("agent", "missing")));
      });

      itOnce("does not wait for one unreachable Node among live workers, nor for one that is joining", async () => {
        await subject.up(network(1));
        await failAfter(async () => {
          await report("Unknown", ["a"]);
          // Kubernetes records times in whole seconds.
          await delay(1000);
          await join("c").then(() => report("False", ["c"]));
        });
        await subject.up({ ...network(2), timeout: "10s" });
      });
    });
  }
});
