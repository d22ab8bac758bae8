const assert = require("node:assert/strict");
const { abort } = require("../../dist/cli/abort.js");
const { maintain, release, replace } = require("../../dist/cli/annotate.js");
const { pause, resume } = require("../../dist/cli/pause.js");
const { formatPreview, planDelete } = require("../../dist/cli/planDelete.js");
const { readStatus } = require("../../dist/cli/status.js");
const { formatStatus } = require("../../dist/cli/statusTable.js");
const { LeaseTaker } = require("../../dist/kube/lease.js");
const { AGENT_LEASE, encodeAgentStatus } = require("../../dist/lifecycle/state/agentStatus.js");
const { changeControl } = require("../../dist/lifecycle/state/control.js");
const { PoolRecord } = require("../../dist/lifecycle/state/record.js");
const { addOldGroup } = require("../hosts/simulated.js");
const { assertInOrder, assertSucceeded } = require("../simulation/outcome.js");
const { withPool } = require("../simulation/pools.js");
const { when } = require("../simulation/story/faults.js");
const { connectTo, until } = require("./simulated.js");

const NEWER = { version: "1.34.3" };
const STUCK = { web: { replicas: 3, maxUnavailable: 0 } };
const namesOf = ({ cloud }) => [...cloud.machines.keys()].sort();
const cordoned = ({ cluster }) => cluster.nodes.all().filter(({ spec }) => spec.unschedulable);
const marked = ({ cluster }) =>
  cluster.nodes
    .all()
    .filter(({ spec }) => spec.unschedulable || spec.taints?.some(({ key }) => key === "muster/outdated"));
const statusOf = async (world) => (await readStatus(connectTo(world), "workers")).pools[0];
const abortPool = (world) => abort(connectTo(world), "workers", () => {});

describe("muster status", () => {
  it("shows a pool in order, and writes nothing", () =>
    withPool({}, async (world) => {
      const api = connectTo(world);
      const text = formatStatus(await readStatus(api));
      assert.match(text, /^workers +simulation\/test +3\/3 +1\.33\.4 +complete +- +[0-9a-f]{16}$/m);
      for (const name of namesOf(world))
        assert.match(text, new RegExp(`^workers +${name} +1.33.4 +Ready +serving +-$`, "m"));
      assert.deepEqual([...new Set(api.requests.map(({ method }) => method))], ["GET"]);
    }));

  it("says what a drain waits for, and then why the rollout failed", () =>
    withPool({ apps: STUCK }, async (world, spec) => {
      const running = world.stack.up({ ...spec, ...NEWER });
      await until(world, () => cordoned(world).length > 0);
      await world.clock.sleep(5000);
      const { rollout, machines } = await statusOf(world);
      assert.equal(rollout.state, "running");
      const waits = machines.filter(({ outdated }) => outdated).map(({ phase, waitsFor }) => `${phase}: ${waitsFor}`);
      assert.match(waits.sort().join("\n"), /^draining: .*PodDisruptionBudget default\/web(\nserving: its turn){2}$/);
      await running;
      const after = (await statusOf(world)).rollout;
      assert.equal(after.state, "failed");
      assert.match(after.message, /failed at step "drain"/);
    }));

  it("tells a killed run from a live one", () =>
    withPool({ apps: STUCK }, async (world, spec) => {
      void world.stack.up({ ...spec, ...NEWER });
      await until(world, () => cordoned(world).length > 0);
      world.stack.runs.at(-1).kill();
      await world.clock.sleep(30_000);
      assert.equal((await statusOf(world)).rollout.state, "interrupted");
    }));

  it("shows a staged rollout, a cordon and a dead Node", () =>
    withPool({}, async (world, spec) => {
      assertSucceeded(await world.stack.up({ ...spec, ...NEWER, holdBack: 1 }));
      const [dead, closed] = (await statusOf(world)).machines.filter(({ outdated }) => !outdated);
      world.cluster.kubelets.setCondition(dead.name, "Ready", "Unknown");
      world.cluster.nodes.patch(closed.name, { spec: { unschedulable: true } });
      const { rollout, ready, machines } = await statusOf(world);
      assert.deepEqual([rollout.state, ready], ["staged", 2]);
      assert.deepEqual(machines.map(({ health, waitsFor }) => `${health}: ${waitsFor}`).sort(), [
        "Ready: a lower rollout.holdBack",
        "Ready: kubectl uncordon",
        "Unreachable: recovery or repair",
      ]);
    }));

  it("shows the size that the autoscaler wants, and what the agent reports", () =>
    withPool({}, async (world) => {
      const { owner } = await statusOf(world);
      const api = connectTo(world);
      const record = await PoolRecord.read(api, owner, "");
      record.data.wanted.autoscaling = { min: 1, max: 9 };
      await record.save(api);
      await changeControl(api, owner, () => ({ sizes: { a: 2, b: 3 } }));
      const status = () =>
        encodeAgentStatus(new Map([[owner, { state: "heldOff", message: "too many are unhealthy" }]]));
      const agent = connectTo(world);
      await new LeaseTaker(agent, "agent").take({ name: AGENT_LEASE, labels: {} }, undefined, { onLost() {}, status });
      await world.clock.sleep(3000);
      const text = formatStatus(await readStatus(connectTo(world)));
      assert.match(text, /3\/5 \(1 to 9\) +1\.33\.4 +complete +heldOff/);
      assert.match(text, /workers, from the agent: too many are unhealthy/);
      agent.disconnect();
      await world.clock.sleep(120_000);
      assert.equal((await statusOf(world)).agent, undefined);
    }));

  it("asks for the owner where two pools share a name, and reads on past a damaged record", () =>
    withPool({}, async (world) => {
      const metadata = { name: "muster-pool-other", namespace: "kube-system", labels: { "muster/pool": "other" } };
      const data = { format: "1", urn: "urn:pulumi:prod::shop::muster:index:NodePool::workers" };
      world.cluster.store("ConfigMap").put({ metadata, data });
      await assert.rejects(statusOf(world), /2 pools are called "workers".*other \(stack shop\/prod\)/);
      const { pools, errors } = await readStatus(connectTo(world));
      assert.match(errors.join(), /muster-pool-other is damaged/);
      assert.equal((await readStatus(connectTo(world), pools[0].owner)).pools[0].ready, 3);
    }));
});

describe("muster pause and resume", () => {
  it("defer a rollout, and let the next run finish it", () =>
    withPool({}, async (world, spec) => {
      const before = namesOf(world);
      await pause(connectTo(world), "workers");
      assertSucceeded(await world.stack.up({ ...spec, ...NEWER }));
      const { paused, rollout, machines } = await statusOf(world);
      assert.deepEqual([namesOf(world), paused, rollout.state], [before, true, "deferred"]);
      assert.deepEqual([...new Set(machines.map(({ waitsFor }) => waitsFor))], ["muster resume"]);
      await resume(connectTo(world), "workers");
      assertSucceeded(await world.stack.up({ ...spec, ...NEWER }));
      assertInOrder(world, { ...spec, ...NEWER });
    }));
});

describe("muster abort", () => {
  it("stops a run within five seconds, and leaves no mark and no lease", () =>
    withPool({ apps: STUCK }, async (world, spec) => {
      const running = world.stack.up({ ...spec, ...NEWER });
      await until(world, () => cordoned(world).length > 0);
      const startedAt = world.clock.now();
      await abortPool(world);
      assert.ok(world.clock.now() - startedAt < 5000);
      assert.deepEqual([marked(world), world.cluster.store("Lease").all()], [[], []]);
      assert.match((await running).error.message, /muster abort was run/);
      assert.equal((await statusOf(world)).rollout.state, "aborted");
    }));

  it("undoes a killed run's marks and displaced pods, and no one else's cordon", () =>
    withPool({ apps: { web: { replicas: 1, maxUnavailable: 0 } } }, async (world, spec) => {
      const displaced = () =>
        world.cluster.pods.store.all().filter(({ metadata }) => metadata.labels["muster/displaced"]);
      world.delays.podStart = [60_000, 60_000];
      void world.stack.up({ ...spec, ...NEWER, drain: { startReplacementFirst: true } });
      await until(world, () => displaced().length > 0);
      world.stack.runs.at(-1).kill();
      await world.clock.sleep(1000);
      const theirs = namesOf(world).find((name) => !world.cluster.nodes.get(name).spec.unschedulable);
      world.cluster.nodes.patch(theirs, { spec: { unschedulable: true } });
      assert.match(await abortPool(world), /Removed an earlier run's cordons and taints from workers-/);
      assert.deepEqual([marked(world).map(({ metadata }) => metadata.name), displaced()], [[theirs], []]);
    }));

  it("keeps the cordon of a machine that may be half deleted", () =>
    withPool({}, async (world, spec) => {
      const deleting = () => Object.entries(world.cluster.recorded).find(([, { phase }]) => phase === "deleting");
      world.delays.delete = [60_000, 60_000];
      void world.stack.up({ ...spec, ...NEWER });
      await until(world, deleting);
      world.stack.runs.at(-1).kill();
      assert.match(await abortPool(world), new RegExp(`may be half deleted: ${deleting()[0]}`));
      assert.equal(cordoned(world).length, 1);
    }));

  it("leaves no trace of a killed take-over on the Nodes of no pool", () =>
    withPool({ alone: true, apps: {}, spec: { size: 0 } }, async (world, spec) => {
      addOldGroup(world, ["old-1"]);
      world.cluster.workloads.deploy("web", STUCK.web);
      await world.clock.sleep(5000);
      void world.stack.up({ ...spec, size: 1, inputs: { takeOver: { labels: { group: "old" } } } });
      await until(world, () => cordoned(world).length > 0);
      world.stack.runs.at(-1).kill();
      await abortPool(world);
      assert.deepEqual(marked(world), []);
      assert.doesNotMatch(JSON.stringify(world.cluster.nodes.get("old-1")), /muster/);
    }));

  it("is ended by the next up, even with nothing else to do", () =>
    withPool({}, async (world, spec) => {
      await abortPool(world);
      assertSucceeded(await world.stack.up(spec));
      assert.equal((await statusOf(world)).rollout.state, "complete");
    }));
});

describe("muster replace, maintain and release", () => {
  it("replace one machine, but not while it is maintained", () =>
    withPool({}, async (world, spec) => {
      const api = connectTo(world);
      const [name, ...others] = namesOf(world);
      await maintain(api, name);
      assert.match(await replace(api, name), /after muster release/);
      assertSucceeded(await world.stack.up(spec));
      assert.deepEqual(namesOf(world), [name, ...others]);
      await release(api, name);
      assertSucceeded(await world.stack.up(spec));
      assert.deepEqual(
        namesOf(world).filter((other) => [name, ...others].includes(other)),
        others,
      );
    }));

  it("refuse a Node of no pool", () =>
    withPool({}, async (world) => {
      const outsider = world.cluster.nodes.all().find(({ metadata }) => !metadata.labels["muster/pool"]).metadata.name;
      await assert.rejects(replace(connectTo(world), outsider), /No pool has a Node/);
    }));
});

describe("muster plan-delete", () => {
  const apps = { web: { replicas: 3, maxUnavailable: 1 }, db: { kind: "StatefulSet", replicas: 1, volume: "local" } };

  it("names the machines, the pods, the lost data and the budget that will block, and writes nothing", () =>
    withPool({ apps }, async (world) => {
      world.cluster.addOutsider(0);
      const api = connectTo(world);
      const preview = await planDelete(api, "workers");
      const { operation, steps, harms } = preview.plan;
      assert.deepEqual([operation, steps.map(({ machine }) => machine)], ["delete", namesOf(world)]);
      assert.deepEqual([harms.localVolume, harms.singleReplica], [["default/data-db-0"], ["default/db-0"]]);
      assert.deepEqual([harms.noRoom.length, harms.blockedDrain.length], [3, 2]);
      assert.match(formatPreview(preview), /^Plan for pool workers: 3 to remove, 4 pods to move\n/);
      assert.deepEqual([...new Set(api.requests.map(({ method }) => method))], ["GET"]);
    }));

  it("drains no adopted host", () =>
    withPool({ apps, spec: { size: 1 } }, async (world) => {
      world.cluster.nodes.patch(namesOf(world)[0], { metadata: { annotations: { "muster/adopted": "true" } } });
      const { steps, harms } = (await planDelete(connectTo(world), "workers")).plan;
      assert.deepEqual([steps.map(({ action, pods }) => [action, pods]), harms], [[["release", []]], {}]);
    }));

  it("names the machines of a first up that was killed, until an up has stored the pool", () =>
    withPool({ apps: {}, spec: { size: 1 } }, async (world, spec) => {
      assertSucceeded(await world.stack.destroy({}));
      const hasNode = () => world.cluster.nodes.get(namesOf(world)[0]);
      await world.stack.up(
        spec,
        when(hasNode, (run) => run.kill()),
      );
      const preview = await planDelete(connectTo(world), "workers");
      assert.deepEqual([world.stack.state, preview.plan.harms.notInState], [undefined, namesOf(world)]);
      assert.match(formatPreview(preview), /warning: The first pulumi up .* run it again before a destroy/);
      assertSucceeded(await world.stack.up(spec));
      assert.deepEqual((await planDelete(connectTo(world), "workers")).plan.harms, {});
    }));

  for (const scoped of [false, true]) {
    it(`${scoped ? "trusts a scope to" : "says when neither a scope nor a kubelet can"} show a wrong account`, () =>
      withPool({ apps: {}, spec: { size: 2 }, traits: { scoped } }, async (world) => {
        const doubted = [];
        for (const machine of world.cloud.all()) {
          world.cloud.harm(machine, "silent");
          await world.clock.sleep(60_000);
          doubted.push((await planDelete(connectTo(world), "workers")).plan.harms.unknownAccount);
        }
        assert.deepEqual(doubted, [undefined, scoped ? undefined : namesOf(world)]);
      }));
  }

  it("expects no budget to hold up the last workers", () =>
    withPool({ apps: STUCK, alone: true }, async (world) => {
      assert.deepEqual(Object.keys((await planDelete(connectTo(world), "workers")).plan.harms), ["noNode"]);
    }));
});
