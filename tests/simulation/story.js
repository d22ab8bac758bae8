const assert = require("node:assert/strict");
const { KubeError } = require("../../dist/lifecycle/kube/transport.js");
const { LIST_LAG_MS } = require("../../dist/lifecycle/pool/member.js");
const { assertInOrder, assertNothingLeft, assertSucceeded } = require("./outcome.js");
const { BAD_IMAGES, BAD_VERSION, isBad } = require("./world/cloud.js");
const { OUTSIDER } = require("./world/cluster.js");
const { World } = require("./world/index.js");

const MOST_MACHINES = 5;
const HOUR_MS = 3_600_000;
const HARMS = ["silent", "broken", "blip", "stopped", "vanished", "pressure", "nodeDeleted"];
const RATES = {
  lostApiReply: 0.04,
  apiThrottling: 0.03,
  throttling: 0.1,
  lostCloudReply: 0.05,
  cloudError: 0.03,
  lateFailure: 0.2,
};

/** The life of one pool, drawn from a seed: it is made, changed and mistreated, must then come right, and is destroyed. */
class Story {
  constructor(world) {
    const { random, cloud } = world;
    Object.assign(this, { world, random, cloud, stack: world.stack });
    const inPlace = random.chance(0.2);
    const hosts = Array.from({ length: random.between(2, MOST_MACHINES) }, (_, index) => `host-${index}`);
    Object.assign(cloud.traits, {
      zones: ["a", "b", "c"].slice(0, random.between(1, 3)),
      hosts: random.chance(0.2) ? hosts : undefined,
      restarts: random.chance(0.6),
      managed: !inPlace && random.chance(0.5),
    });
    if (!cloud.traits.hosts && random.chance(0.4)) world.delays.listLag = [0, LIST_LAG_MS - 5000];
    this.spec = {
      ...{ size: this.anySize(), version: "1.33.4", image: "first", region: "north" },
      strategy: inPlace ? "inPlace" : "replace",
      ...this.anyLimits(),
      maxUnhealthy: random.pick([undefined, 1, "50%"]),
      minReady: random.pick([undefined, undefined, "2s"]),
      budget: random.chance(0.1) ? { name: "shared", maxDraining: 1 } : undefined,
    };
    world.trace?.(`cloud: ${JSON.stringify({ ...cloud.traits, listLag: world.delays.listLag })}`);
  }

  anyLimits() {
    const { random } = this;
    return {
      maxSurge: random.pick([undefined, undefined, 0, 2, "50%"]),
      maxUnavailable: random.pick([undefined, undefined, 1, 2, "40%"]),
      holdBack: random.pick([0, 0, 0, 0, 1, 2]),
    };
  }

  anySize() {
    return this.random.between(1, this.cloud.traits.hosts?.length ?? MOST_MACHINES);
  }

  async tell() {
    const { world, random, stack } = this;
    await this.up(random.chance(0.3) ? this.faults() : {});
    const { workloads } = world.cluster;
    workloads.deploy("web", { replicas: random.between(2, 4), maxUnavailable: 1 });
    workloads.deploy("db", { replicas: 2, maxUnavailable: random.pick([1, undefined]), stateful: true });
    await world.clock.sleep(2000);

    for (let chapters = random.between(1, 4); chapters > 0; chapters--) {
      await this.chapter();
      await world.clock.sleep(random.pick([0, 0, 3000, 30_000, 120_000]));
    }
    await this.comeRight();

    if (random.chance(0.5)) world.cluster.nodes.remove(OUTSIDER);
    if (random.chance(0.3)) await stack.destroy(this.faults());
    await this.calmDown();
    if (stack.state) assertSucceeded(await stack.destroy());
    assertNothingLeft(world);
  }

  async chapter() {
    const { random, stack, cloud, world } = this;
    // Without a state nothing knows of other settings, and a replacement starts without one.
    const regions = () => (cloud.machines.size > 0 ? cloud.all() : [stack.state.spec]).map(({ region }) => region);
    const isAllHere = () => regions().every((region) => region === this.spec.region);
    const kind = stack.state ? random.pick(["change", "change", "change", "bad", "harm", "harm", "other"]) : "again";
    if (kind === "change") this.change();
    if (kind === "bad") {
      const good = this.spec;
      const byVersion = good.strategy === "inPlace" || random.chance(0.2);
      this.spec = { ...good, ...(byVersion ? { version: BAD_VERSION } : { image: random.pick(BAD_IMAGES) }) };
      world.note("bad template");
      for (let tries = random.between(1, 2); tries > 0; tries--) await this.up(random.chance(0.5) ? this.faults() : {});
      return void (this.spec = good);
    }
    if (kind === "harm") {
      for (let count = random.pick([1, 1, 2, 3]); count > 0; count--) this.harm();
      await world.clock.sleep(random.pick([0, 12_000, 30_000, 30_000]));
      if (random.chance(0.4)) return stack.repair(this.faults());
      if (random.chance(0.3)) return this.upDuringRepair();
    }
    if (kind === "other") {
      if (random.chance(0.3)) return stack.destroy(this.faults());
      if (isAllHere()) return this.up({ ...this.faults(), replace: true });
    }
    await this.up(this.faults());
  }

  async upDuringRepair() {
    const repair = this.stack.repair();
    await this.world.clock.sleep(this.random.between(0, 5000));
    if (this.random.chance(0.5)) this.change();
    await Promise.all([repair, this.up(this.faults())]);
  }

  change() {
    const { random, spec, cloud, world } = this;
    const replacing = spec.strategy === "inPlace" ? ["version"] : ["image", "region"];
    const kinds = ["version", "size", "nodes", "limits", "credentials", ...replacing];
    for (let count = random.pick([1, 2, 2, 3]); count > 0; count--) {
      const kind = random.pick(kinds);
      world.note(`${kind} change`);
      if (kind === "version") this.spec = { ...this.spec, version: random.pick(["1.33.4", "1.33.5", "1.34.3"]) };
      if (kind === "size") this.spec = { ...this.spec, size: random.chance(0.1) ? 0 : this.anySize() };
      if (kind === "image") this.spec = { ...this.spec, image: random.pick(["first", "second", "third"]) };
      if (kind === "region" && !cloud.traits.hosts) {
        this.spec = { ...this.spec, region: random.pick(["north", "south", "west"]) };
      }
      if (kind === "limits") this.spec = { ...this.spec, ...this.anyLimits() };
      if (kind === "credentials") this.spec = { ...this.spec, credentials: random.text(4) };
      if (kind === "nodes") this.editNode();
    }
  }

  /** What an administrator does with kubectl. */
  editNode() {
    const { cluster, referee } = this.world;
    const machine = this.random.pick(this.cloud.all());
    const node = cluster.nodes.get(machine?.name);
    if (!node || node.spec.unschedulable) return;
    if (this.random.chance(0.5)) {
      referee.foreignCordons.add(node.metadata.uid);
      cluster.nodes.patch(machine.name, { spec: { unschedulable: true } });
    } else {
      machine.unwanted = true;
      cluster.nodes.patch(machine.name, { metadata: { annotations: { "muster/replace": "true" } } });
    }
  }

  harm() {
    const { random, cloud, world } = this;
    const machine = random.pick(cloud.all().filter(({ state, harm }) => state === "running" && !harm));
    if (!machine) return;
    const harm = random.pick(machine.wasReady ? HARMS : ["stopped", "vanished", "silent"]);
    world.note(harm, machine.name);
    if (harm === "nodeDeleted") machine.unwanted = false;
    cloud.harm(machine, harm);
    this.harmedAt = world.clock.now();
    if (harm === "blip") world.clock.after(random.between(5000, 40_000), () => machine.harm && cloud.heal(machine));
  }

  faults() {
    const { random, world, cloud } = this;
    const { cluster } = world;
    const rates = Object.fromEntries(Object.entries(RATES).filter(() => random.chance(0.2)));
    const at = new Map();
    const sometime = (probability, name, act) => {
      if (!random.chance(probability)) return;
      at.set(random.between(0, random.pick([60, 120, 240])), (run) => (world.note(name), act(run)));
    };
    sometime(0.25, "harm in mid-run", () => this.harm());
    sometime(0.1, "harm in mid-run", () => this.harm());
    sometime(0.15, "API outage", () => cluster.goDown(random.between(500, 20_000)));
    sometime(0.15, "expired watch", () => cluster.endWatches(random.pick([undefined, new KubeError(410, "too old")])));
    sometime(0.45, "kill", (run) => run.kill());
    sometime(0.25, "stop", (run) => run.stop());
    cloud.fullZones.clear();
    for (const zone of random.chance(0.2) ? cloud.traits.zones : []) {
      if (random.chance(0.5)) cloud.fullZones.set(zone, random.pick(["early", "late"]));
    }
    if (cloud.fullZones.size > 0) world.note("no capacity");
    return { rates, at };
  }

  /** An `up` with no excuse must finish whatever earlier runs left. */
  async up(faults) {
    const { world, cloud, spec } = this;
    const isTroubled = () => cloud.all().some(({ harm }) => harm) || cloud.fullZones.size === cloud.traits.zones.length;
    const wasTroubled = isTroubled();
    const run = await this.stack.up(spec, faults);
    if (run.killed || run.controller.signal.aborted) return;
    const isHarmed = wasTroubled || isTroubled() || this.harmedAt > run.startedAt - HOUR_MS;
    if (isBad(spec) || isHarmed || run.mayFail || cloud.failedAt >= run.startedAt) return;
    if (world.cluster.outage.until > run.startedAt && (run.unchanged || this.stack.replaced.length > 0)) return;
    assertSucceeded(run);
    assertInOrder(world, spec);
  }

  /** Ends the faults, and mends as many machines as would keep repair held off. */
  async calmDown() {
    const { cloud, world } = this;
    cloud.fullZones.clear();
    await world.clock.sleep(60_000);
    const sick = cloud.all().filter(({ harm, wasReady }) => harm && wasReady);
    for (const machine of sick.slice(world.referee.limitsOf(this.spec).sick)) cloud.heal(machine);
    await world.clock.sleep(HOUR_MS);
  }

  async comeRight() {
    const { world, stack, spec } = this;
    this.cloud.fullZones.clear();
    // A dead run's last create may still be on its way, and may fail.
    await world.clock.sleep(world.delays.cloud[1]);
    if (this.harmedAt || this.cloud.all().some(({ harm }) => harm) || world.cluster.isDown) await this.calmDown();
    const run = await stack.up(spec);
    assertSucceeded(run);
    assertInOrder(world, spec);
    if (!run.unchanged) assert.ok((await stack.up(spec)).unchanged, "rule 12: a pool that is in order shows a change");
  }
}

/** Resolves to the seed's world if every rule held. */
async function simulate(seed, options) {
  const world = new World(seed, options);
  await world.play(() => new Story(world).tell());
  return world;
}

module.exports = { simulate };
