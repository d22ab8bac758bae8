const assert = require("node:assert/strict");
const { InputError } = require("../../dist/inputs/parse.js");
const { encodeSpec } = require("../../dist/resources/pool/publishedSpec.js");
const { assertNothingLeft, assertSucceeded } = require("../simulation/outcome.js");
const { DEDICATED, isReady } = require("../simulation/world/objects.js");
const { withAgentWorld } = require("./simulated.js");

const MINUTE = 60_000;
/** The simulated clock starts at midnight. */
const AT_ONE = { windows: [{ start: "01:00", duration: "1h" }] };
const BLOCKED = { replicas: 1, maxUnavailable: 0 };

/** A pool in order, and an agent that has looked at it. */
const withAgent = (args, story, options) =>
  withAgentWorld(async (it) => {
    assertSucceeded(await it.up(args));
    const agent = it.startAgent();
    await it.until("the agent has the pools", () => agent.source);
    await it.clock.sleep(5000);
    await story(it, agent);
  }, options);

const isGone = (it, { name }) => !it.cloud.machines.has(name) && !it.cluster.nodes.get(name);
const isCordoned = (it, { name }) => !!it.cluster.nodes.get(name).spec.unschedulable;
const serving = (it) => Object.values(it.cluster.recorded).filter(({ phase }) => phase === "serving").length;
const replaced = (it, machine, size = 2) =>
  it.until(`${machine.name} is replaced`, () => isGone(it, machine) && serving(it) === size);
const gapsOf = (events) => events.slice(1).map(({ at }, index) => at - events[index].at);

/** Marks the machine of a pod that no drain can move. */
async function markBlocked(it) {
  it.cluster.workloads.deploy("db", BLOCKED);
  await it.clock.sleep(5000);
  const machine = it.cloud.machines.get(it.cluster.store("Pod").all()[0].spec.nodeName);
  it.annotate(machine, "muster/replace");
  await it.until("its drain has begun", () => isCordoned(it, machine));
  return machine;
}

describe("the agent", () => {
  it("admits a Node that has registered again, and gives it the taints that it lacks", () =>
    withAgent({}, async (it, agent) => {
      await agent.stop();
      assertSucceeded(await it.up({ taints: [{ key: DEDICATED, effect: "NoExecute" }] }));
      const [machine] = it.cloud.all();
      it.cloud.harm(machine, "nodeDeleted");
      it.cloud.restart(machine);
      await it.clock.sleep(20_000);
      const keys = () => it.cluster.nodes.get(machine.name).spec.taints?.map(({ key }) => key);
      assert.deepEqual(keys(), ["muster/joining"]);
      it.startAgent();
      await it.clock.sleep(MINUTE);
      assert.deepEqual(keys(), [DEDICATED]);
    }));

  it("asks for a vanished machine's replacement within 10 s of its Node's turning unreachable", () =>
    withAgent({}, async (it, agent) => {
      const [machine] = it.cloud.all();
      it.cloud.harm(machine, "vanished");
      await it.until("the Node is unreachable", () => !isReady(it.cluster.nodes.get(machine.name)));
      await it.until("the create is sent", () => it.cloud.made === 3, 10_000);
      await replaced(it, machine);
      await it.clock.sleep(MINUTE);
      assert.equal(agent.seen("repairing").length, 1);
      assert.deepEqual(it.reportOn(), { state: "idle" });
      const event = agent.sent.find(({ body }) => body?.reason === "Repairing").body;
      assert.equal(event.involvedObject.name, `muster-pool-${it.ownerOf()}`);
      assert.equal(event.message, `workers: ${machine.name}: the machine is gone`);
    }));

  it("replaces a machine that is unhealthy, marked or past rollout.maxAge", () =>
    withAgent({ rollout: { maxAge: "1h" } }, async (it) => {
      const [sick, marked] = it.cloud.all();
      it.cloud.harm(sick, "notReady");
      await replaced(it, sick);
      it.annotate(marked, "muster/replace");
      await replaced(it, marked);
      await it.clock.sleep(50 * MINUTE);
      assert.equal(it.cloud.made, 4);
      await it.clock.sleep(15 * MINUTE);
      assert.deepEqual([it.cloud.made, serving(it)], [6, 2]);
    }));

  it("sends nothing but its Lease's renewals while ten pools are idle, over one watch of each kind", () =>
    withAgentWorld(async (it) => {
      for (let pool = 0; pool < 10; pool++) assertSucceeded(await it.up({ name: `pool-${pool}`, size: 1 }));
      const agent = it.startAgent();
      await it.until("the agent has the pools", () => agent.source);
      assert.equal(agent.sent.filter(({ verb }) => verb === "list").length, 6);
      const before = agent.sent.length;
      await it.clock.sleep(10 * MINUTE);
      const since = new Set(agent.sent.slice(before).map(({ verb, resource, name }) => `${verb} ${resource} ${name}`));
      assert.deepEqual([...since], ["patch leases muster-agent"]);
      assert.equal(agent.run.counts.watches.length, 6);
      assert.ok(agent.seen("checked").length >= 200 && agent.run.counts.cloudCalls <= 220);
    }));

  it("finishes a deferred rollout when its window opens, and the next up replaces nothing", () =>
    withAgent({ rollout: AT_ONE }, async (it, agent) => {
      const change = { image: "second", rollout: AT_ONE };
      assertSucceeded(await it.up(change));
      await it.clock.sleep(55 * MINUTE);
      assert.equal(it.cloud.made, 2);
      await it.until("the rollout is done", () => agent.seen("resumed")[0]);
      assert.deepEqual(
        it.cloud.all().map(({ image }) => image),
        ["second", "second"],
      );
      assertSucceeded(await it.up(change));
      assert.equal(it.cloud.made, 4);
    }));

  it("finishes an upgrade in place that passed over unhealthy machines, once repair is no longer paused", () =>
    withAgent({ rollout: { strategy: "inPlace" } }, async (it, agent) => {
      for (const machine of it.cloud.all()) it.cloud.harm(machine, "notReady");
      await it.clock.sleep(MINUTE);
      assertSucceeded(await it.up({ version: "1.33.5", rollout: { strategy: "inPlace" } }));
      await it.clock.sleep(10 * MINUTE);
      assert.deepEqual(agent.seen("resuming"), []);
      it.cloud.heal(it.cloud.all()[0]);
      await it.until("the rollout is done", () => agent.seen("resumed")[0], 2 * MINUTE);
      assert.deepEqual(
        it.cloud.all().map(({ version }) => version),
        ["1.33.5", "1.33.5"],
      );
    }));

  it("does not resume a rollout whose settings now give another revision", () =>
    withAgent({ rollout: AT_ONE }, async (it) => {
      await it.up({ image: "second", rollout: AT_ONE });
      const moved = (traits) => ({ ...traits, template: { image: "newest" } });
      it.provider = (real) => ({ describe: () => real.describe().then(moved) });
      await it.clock.sleep(70 * MINUTE);
      assert.match(it.reportOn().message, /the settings now give revision .* waits for pulumi up/);
      assert.equal(it.cloud.made, 2);
    }));

  it("repairs from the stable template after a failed rollout, and does not resume that", () =>
    withAgent({}, async (it) => {
      assert.ok((await it.up({ image: "neverJoins" })).error);
      const [machine] = it.cloud.all();
      it.cloud.harm(machine, "vanished");
      await replaced(it, machine);
      await it.clock.sleep(10 * MINUTE);
      assert.deepEqual(
        it.cloud.all().map(({ image }) => image),
        ["first", "first"],
      );
    }));

  it("repairs but rolls nothing out when it lacks the secrets of the checks", () =>
    withAgent({}, async (it) => {
      it.cluster.store("Secret").put(encodeSpec({ ...it.specOf(), lacksChecks: true }));
      const [lost, marked] = it.cloud.all();
      await it.clock.sleep(5000);
      it.annotate(marked, "muster/replace");
      it.cloud.harm(lost, "vanished");
      await replaced(it, lost);
      await it.clock.sleep(5 * MINUTE);
      assert.ok(!isGone(it, marked));
    }));

  it("acts on an interruption notice, and says once that notices cannot be read", () =>
    withAgentWorld(async (it) => {
      let answer = async () => [];
      it.provider = () => ({ notices: () => answer() });
      await it.up();
      it.cluster.workloads.deploy("web", { replicas: 2, maxUnavailable: 1 });
      const agent = it.startAgent();
      await it.clock.sleep(10_000);
      answer = () => Promise.reject(new Error("the queue is gone"));
      await it.clock.sleep(5 * MINUTE);
      assert.equal(agent.seen("log").filter(({ message }) => message.includes("the queue is gone")).length, 1);
      answer = async () => [];
      await it.clock.sleep(2 * MINUTE);
      const [machine] = it.cloud.all();
      answer = async () => [{ machine: machine.name, kind: "interruption" }];
      await it.until("the create is sent", () => it.cloud.made === 3, 2000);
      await replaced(it, machine);
    }));

  it("moves what can move off an interrupted machine that holds a local volume, and never deletes it", () =>
    withAgentWorld(async (it) => {
      let notices = [];
      it.provider = () => ({ notices: async () => notices });
      assertSucceeded(await it.up());
      it.cluster.workloads.deploy("db", { kind: "StatefulSet", replicas: 1, volume: "local" });
      it.cluster.workloads.deploy("web", { replicas: 4, maxUnavailable: 1 });
      it.startAgent();
      await it.clock.sleep(20_000);
      const database = it.cluster.pods.get("db-0");
      const machine = it.cloud.machines.get(database.spec.nodeName);
      assert.ok(it.cluster.pods.on(machine.name).length > 1);
      notices = [{ machine: machine.name, kind: "interruption" }];
      await it.clock.sleep(30_000);
      assert.deepEqual(
        [it.cluster.pods.on(machine.name), isCordoned(it, machine), it.cloud.made],
        [[database], true, 3],
      );
      notices = [];
      await it.clock.sleep(30_000);
      assert.deepEqual(
        [it.cluster.pods.get("db-0"), isCordoned(it, machine), machine.state],
        [database, false, "running"],
      );

      notices = [{ machine: machine.name, kind: "interruption" }];
      await it.until("it is cordoned again", () => isCordoned(it, machine));
      it.cloud.harm(machine, "vanished");
      await replaced(it, machine);
    }));

  it("is said to grow an empty pool from its old template, until an up has had a machine", () =>
    withAgentWorld(async (it) => {
      const warnsAt = async (image, min, max) => {
        const run = await it.up({ size: min, image, autoscaling: { min, max } });
        assertSucceeded(run);
        return run.warnings.some((warning) => warning.includes("no machine to try its new template on"));
      };
      assert.equal(await warnsAt("first", 1, 1), false);
      it.cluster.store("ConfigMap").patch(`muster-control-${it.ownerOf()}`, {
        data: { "control.json": JSON.stringify({ sizes: { "": 0 } }) },
      });
      assert.deepEqual([await warnsAt("first", 0, 2), it.cloud.all()], [false, []]);
      assert.deepEqual([await warnsAt("second", 0, 2), await warnsAt("second", 1, 2)], [true, false]);
      assert.deepEqual(
        it.cloud.all().map(({ image }) => image),
        ["second"],
      );
    }));

  it("sends the first create within a second of a new size, even while it backs off", () =>
    withAgent({ size: 0, autoscaling: { min: 0, max: 5 } }, async (it, agent) => {
      const resize = (size) => [...agent.source.pools()][0].changeControl((data) => ({ ...data, sizes: { "": size } }));
      it.cloud.fullZones.set("a", "early");
      await resize(1);
      assert.deepEqual([...agent.source.pools()][0].control.sizes, { "": 1 });
      await it.until("it backs off for over a minute", () => agent.seen("failed").at(-1)?.retryInMs > MINUTE);
      it.cloud.fullZones.clear();
      await it.clock.sleep(5000);
      await resize(2);
      await it.until("the create is sent", () => it.cloud.made > 0, 1000);
      await it.until("both serve", () => serving(it) === 2);
    }));
});

describe("the agent's view for the autoscaler", () => {
  it("outlasts an up and an outage of the provider, and leaves out only a pool whose record is damaged", () =>
    withAgent({}, async (it, { source }) => {
      const view = () => [...source.pools()].map(({ name, run }) => `${name} ${run}`);
      await it.up({ name: "other" });
      await it.clock.sleep(5000);
      const up = it.up({ image: "second" });
      await it.until("the up shows", () => `${view()}` === "workers up,other undefined");
      await up;
      it.cloud.provider = () => ({ list: () => Promise.reject(new Error("down")) });
      it.cluster.store("ConfigMap").patch(`muster-pool-${it.ownerOf("other")}`, { data: { format: "2" } });
      await it.clock.sleep(2 * MINUTE);
      assert.match(it.reportOn().message, /Cannot list the pool's machines: down/);
      assert.deepEqual(view(), ["workers undefined"]);
    }));
});

describe("the agent's back-off", () => {
  it("doubles while creates fail, and ends with the next up", () =>
    withAgent({}, async (it, agent) => {
      it.provider = () => ({ beginCreate: () => Promise.reject(new Error("quota exceeded")) });
      it.cloud.harm(it.cloud.all()[0], "vanished");
      await it.clock.sleep(60 * MINUTE);
      const delays = agent.seen("failed").map(({ retryInMs }) => retryInMs / 1000);
      assert.deepEqual(delays.slice(-6), [160, 320, 640, 900, 900, 900], String(delays));
      assert.ok(delays.length <= 12, String(delays));
      assert.match(it.reportOn().message, /quota exceeded/);
      it.provider = () => ({});
      assertSucceeded(await it.up());
      await it.clock.sleep(10_000);
      assert.deepEqual(it.reportOn(), { state: "idle" });
    }));

  it("is for each machine, so one that cannot be drained delays no other's repair", () =>
    withAgent({ size: 3 }, async (it, agent) => {
      const stuck = await markBlocked(it);
      await it.until("it waits for over five minutes", () => agent.seen("failed").at(-1)?.retryInMs > 5 * MINUTE, 1e7);
      assert.ok(gapsOf(agent.seen("repairing")).every((gap, index) => gap >= 10_000 * 2 ** index));
      const failures = agent.seen("failed").length;
      const lost = it.cloud.all().find((machine) => machine !== stuck);
      it.cloud.harm(lost, "vanished");
      await it.until("the other is removed", () => isGone(it, lost) && agent.seen("repaired")[0], MINUTE);
      assert.equal(agent.seen("failed").length, failures);
      assert.ok(!isCordoned(it, stuck));
      await it.until("it reports the first as failing again", () => it.reportOn().state === "failing", 5000);
    }));
});

describe("the agent among others", () => {
  it("gives way to up in mid-drain, and makes nothing during a destroy", () =>
    withAgent({}, async (it, agent) => {
      const stuck = await markBlocked(it);
      const up = it.up({ drain: { timeout: "5s", force: true } });
      await it.until("it has given way", () => agent.seen("gaveWay")[0], 10_000);
      assertSucceeded(await up);
      assert.ok(isGone(it, stuck));
      const { made } = it.cloud;
      assertSucceeded(await it.destroy());
      await it.clock.sleep(2 * MINUTE);
      assert.equal(it.cloud.made, made);
      assertNothingLeft(it.world);
      assert.deepEqual([agent.seen("dropped").length, agent.seen("failed"), it.reportOn()], [1, [], undefined]);
    }));

  it("makes no machine for a pool whose destroy was killed", () =>
    withAgent({}, async (it) => {
      const destroy = it.destroy();
      await it.until("a machine is gone", () => it.cloud.all().length < 2);
      it.world.stack.runs.at(-1).kill();
      await destroy;
      await it.clock.sleep(5 * MINUTE);
      assert.equal(it.cloud.made, 2);
      assert.match(it.reportOn().message, /being deleted/);
    }));

  it("undoes its cordon when it is stopped, and a standby takes over at once", () =>
    withAgent({}, async (it, leader) => {
      const standby = it.startAgent();
      const stuck = await markBlocked(it);
      assert.deepEqual(
        standby.events.map(({ type }) => type),
        ["connected"],
      );
      await leader.stop();
      assert.ok(!isCordoned(it, stuck));
      await it.until("the standby goes on", () => isCordoned(it, stuck), 5000);
    }));

  it("has a standby finish the repair of a leader that was killed", () =>
    withAgent({}, async (it, leader) => {
      it.startAgent();
      const [machine] = it.cloud.all();
      it.cloud.harm(machine, "vanished");
      await it.until("the create is sent", () => it.cloud.made === 3);
      leader.run.kill();
      await replaced(it, machine);
      assert.equal(it.cloud.made, 3);
    }));

  it("stands by again when it has lost the lead, and rides out a long outage of the API server", () =>
    withAgent({}, async (it, first) => {
      const second = it.startAgent();
      first.run.freeze(30_000);
      await it.clock.sleep(MINUTE);
      assert.deepEqual([first.seen("following").length, second.seen("leading").length], [1, 1]);
      it.cluster.goDown(10 * MINUTE);
      await it.clock.sleep(11 * MINUTE);
      assert.equal(it.cloud.made, 2);
      const [machine] = it.cloud.all();
      it.cloud.harm(machine, "vanished");
      await replaced(it, machine);
    }));
});

describe("a spec that the agent cannot act on", () => {
  const respec = (change) => (it) =>
    it.cluster.store("Secret").put(encodeSpec({ ...it.specOf(), ...change(it.specOf()) }));
  const redata = (data) => (it) => it.cluster.store("Secret").patch(it.secretOf().metadata.name, { data });
  const noModule = new InputError([{ property: "machine.custom.module", reason: 'there is no module "simulated"' }]);

  for (const [what, prepare, message, surroundings] of [
    ["has a newer format", redata({ format: btoa("2") }), /has format 2, .* Upgrade the agent/],
    ["is damaged", redata({ "spec.json.gz": btoa("{") }), /is damaged. Run pulumi up/],
    ["has a newer input", respec(({ inputs }) => ({ inputs: { ...inputs, later: 1 } })), /may be older.*"later"/],
    ["is another cluster's", respec(() => ({ clusterUid: "other" })), /published in another cluster/],
    ["is not the latest", respec(() => ({ applied: "older" })), /not that of the pool's latest update/],
    ["lacks a secret", (it) => it.up({ agentSecrets: false }), /lacks the secret machine.custom.config/],
    [
      "names a missing hook",
      respec(({ inputs }) => ({ inputs: { ...inputs, hooks: { module: "./no" } } })),
      /hooks.mod/,
    ],
    ["names a missing provider", () => {}, /there is no module/, { openProvider: () => Promise.reject(noModule) }],
  ]) {
    it(`changes nothing and is reported when it ${what}`, () =>
      withAgentWorld(async (it) => {
        await it.up();
        await prepare(it);
        it.cloud.harm(it.cloud.all()[0], "vanished");
        const agent = it.startAgent({ surroundings });
        await it.clock.sleep(3 * MINUTE);
        assert.match(it.reportOn().message, message);
        const writes = agent.sent.filter(({ verb }) => !["get", "list", "watch"].includes(verb));
        assert.deepEqual(
          writes.filter(({ resource }) => !["leases", "events"].includes(resource)),
          [],
        );
        assert.equal(it.cloud.made, 2);
      }));
  }
});
