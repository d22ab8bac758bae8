// Quick retries, siblings that fail by themselves, and labels in a shrink.
const assert = require("node:assert/strict");
const { MINUTE } = require("./pools.js");
const { CRASHED, podsOf, setUnready } = require("./scriptedPods.js");
const { deployOn, readyOf } = require("./scriptedScheduling.js");
const { deploy, outcomeOf, withoutChecker } = require("./unchecked.js");
const { HOSTNAME, OUTSIDER } = require("./world/objects.js");

const oldMachines = ({ cloud }) => cloud.all().filter(({ image }) => image === "first");

describe("a template that pods crash on", () => {
  it("costs no machine in a retry that begins while the pod that came back is still starting", () =>
    withoutChecker({ spec: { size: 8, maxUnavailable: 1 } }, async (world, spec) => {
      const { clock, stack } = world;
      await deploy(world, "ingress", { replicas: 8, apartBy: HOSTNAME });
      world.delays.podStart = [MINUTE, MINUTE];
      const next = { ...spec, image: "crashing" };
      assert.match((await stack.up(next)).error.message, /CrashLoopBackOff/);
      await clock.sleep(20_000);
      assert.match((await stack.up(next)).error.message, /CrashLoopBackOff/);
      await clock.sleep(10 * MINUTE);
      assert.deepEqual({ old: oldMachines(world).length, ready: readyOf(world, "ingress") }, { old: 8, ready: 8 });
    }));
});

describe("a rollout under a Deployment that has a replica without a Node for reasons of its own", () => {
  for (const size of [1, 3])
    it(`finishes with one replica more than there are Nodes, of which one begins to crash (size ${size})`, () =>
      withoutChecker({ spec: { size } }, async (world, spec) => {
        world.cluster.addOutsider();
        await deploy(world, "web", { replicas: size + 2, apartBy: HOSTNAME });
        world.delays.boot = [MINUTE, MINUTE];
        const sibling = podsOf(world, "web").find(({ spec }) => spec.nodeName === OUTSIDER);
        world.clock.after(30_000, () => setUnready(world, sibling, CRASHED));
        assert.equal((await world.stack.up({ ...spec, image: "second" })).error?.message, undefined);
      }));

  for (const strategy of ["replace", "inPlace"])
    it(`finishes although another pool's Node died just before it (${strategy})`, () =>
      withoutChecker({ spec: strategy === "inPlace" ? { strategy } : {} }, async (world, spec) => {
        world.cluster.addOutsider();
        await deploy(world, "web", { replicas: 4, apartBy: HOSTNAME });
        world.delays.boot = [3 * MINUTE, 3 * MINUTE];
        world.cluster.kubelets.stop(OUTSIDER);
        await world.clock.sleep(4 * MINUTE);
        assert.equal((await world.stack.up({ ...spec, version: "1.34.1" })).error?.message, undefined);
      }));
});

describe("a shrink from two machines to one, with labels that were set with kubectl", () => {
  const managedFields = [{ manager: "kubectl-label", fieldsV1: { "f:metadata": { "f:labels": { "f:team": {} } } } }];
  const label = ({ cluster }, name) =>
    cluster.nodes.patch(name, { metadata: { labels: { team: "blue" }, managedFields } });
  const job = (minutes) => ({
    kind: "Job",
    replicas: 1,
    runsForMs: minutes * MINUTE,
    annotations: { "karpenter.sh/do-not-disrupt": "true" },
  });

  it("spares a long Job, although the other Node's pod selects a label that both have", () =>
    withoutChecker({ spec: { size: 2 } }, async (world, spec) => {
      const [first, second] = world.cloud.all().map(({ name }) => name);
      for (const name of [first, second]) label(world, name);
      await deployOn(world, second, "training", job(360));
      const deployed = deployOn(world, first, "web", { replicas: 1 });
      world.cluster.workloads.apps.get("web").podSpec.nodeSelector = { team: "blue" };
      await deployed;
      const run = await world.stack.up({ ...spec, size: 1 });
      assert.deepEqual(await outcomeOf(world, run, "web"), { error: undefined, ready: 1 });
    }));

  it("spares the only Node with a label that a pod's node affinity requires", () =>
    withoutChecker({ spec: { size: 2 } }, async (world, spec) => {
      const [labelled, other] = world.cloud.all().map(({ name }) => name);
      label(world, labelled);
      await deployOn(world, labelled, "web", { replicas: 1 });
      await deployOn(world, other, "report", job(5));
      // The simulated scheduler knows no matchExpressions.
      const nodeSelectorTerms = [{ matchExpressions: [{ key: "team", operator: "In", values: ["blue"] }] }];
      const affinity = { nodeAffinity: { requiredDuringSchedulingIgnoredDuringExecution: { nodeSelectorTerms } } };
      world.cluster.pods.store.patch(podsOf(world, "web")[0].metadata.name, { spec: { affinity } });
      world.cluster.workloads.apps.get("web").podSpec.nodeSelector = { team: "blue" };
      const run = await world.stack.up({ ...spec, size: 1 });
      assert.deepEqual(await outcomeOf(world, run, "web"), { error: undefined, ready: 1 });
    }));
});
