const assert = require("node:assert/strict");
const { assertInOrder, assertNothingLeft, assertSucceeded } = require("../outcome.js");
const { limitsOf } = require("../referee/limits.js");
const { isHostile } = require("../world/images.js");
const { isHealthy } = require("../world/objects.js");
const { World } = require("../world/index.js");
const { ROUNDS, REGIONS } = require("./rounds.js");
const { FaultInjector } = require("./faults.js");
const {
  aroseByItself,
  awaitedLostReplica,
  crashesOnOldPool,
  deadNodeOfOldPool,
  obstaclesTo,
  renamedWithoutHolder,
} = require("./obstacles.js");
const { Person } = require("./person.js");
const { drawSetting } = require("./setting.js");
const { GRANTS } = require("../world/rbac.js");

const HOUR_MS = 3_600_000;
/** What the error must quote, when this obstacle is the only one. */
const CAUSES = {
  room: /nodes are available|no nodes available/,
  check: /The check "\w+" failed|Prometheus could not be asked/,
  rollback: /was rolled back/,
  data: /data-ledger-\d/,
  lostData: /holds the local volume/,
  holder: /with this pool in the program/,
  permission: /without the permission to get statefulsets/,
  refusal: /allowReplace|inPlace/,
  hostile: /Insufficient cpu|CrashLoopBackOff/,
};

/** The life of one pool, drawn from a seed: it is made, changed and mistreated, must then come right, and is destroyed. */
class Story {
  /** @param {World} world */
  constructor(world) {
    this.world = world;
    this.random = world.random;
    this.person = new Person(world);
    this.injector = new FaultInjector(world, this.person);
    const { spec, apps } = drawSetting(world);
    this.spec = spec;
    this.apps = apps;
  }

  async tell() {
    const { world, random, injector } = this;
    const { stack, cluster, clock } = world;
    await this.up(random.chance(0.3) ? injector.faults() : {});
    for (const [name, app] of Object.entries(this.apps)) cluster.workloads.deploy(name, app);
    await clock.sleep(20_000);

    for (let rounds = random.between(1, 3); rounds > 0; rounds--) {
      if (stack.state?.spec.name === this.spec.name) await random.pick(ROUNDS)(this);
      else await this.#createAgain();
      await clock.sleep(random.pick([0, 0, 3000, 30_000, 120_000]));
    }
    await this.#comeRight();

    if (cluster.outsiderRoom > 0) cluster.addOutsider();
    this.#grantIfAsked();
    if (random.chance(0.3)) await stack.destroy(injector.faults());
    await this.#calmDown();
    this.#grantIfAsked();
    if (stack.state && world.cloud.copies.size > 0) {
      const { error } = await stack.destroy({});
      if (error) assert.match(error.message, /are copies/, `rule 1: a destroy failed: ${error.message}`);
      world.cloud.copies.clear();
    }
    if (stack.state) assertSucceeded(await stack.destroy({}));
    assertNothingLeft(world);
  }

  /** An `up` with no excuse must finish whatever earlier runs left, and one with an excuse must name it. */
  async up(faults) {
    const { world, spec } = this;
    const { cloud, cluster, stack } = world;
    const before = obstaclesTo(world, spec);
    const run = await stack.up(spec, faults);
    if (run.killed || run.controller.signal.aborted || run.mayFail || cloud.failedAt >= run.startedAt) return;
    if (this.injector.harmedAt > run.startedAt - HOUR_MS || this.person.meddledAt > run.startedAt) return;
    if (cluster.outage.until > run.startedAt && (run.unchanged || stack.replaced.length > 0)) return;
    // Nothing in the state leads to a region that only an unfinished create has used.
    const isStranded = ({ region }) => region !== spec.region && !stack.regions.has(region);
    if (faults.replace && run.found.some(({ region }) => region !== spec.region)) return;
    if (run.error && run.found.some(isStranded)) return;
    const obstacles = [...new Set([...before, ...obstaclesTo(world, spec)])];
    if (obstacles.length === 0) {
      assertSucceeded(run);
      assertInOrder(world, spec);
    } else if (obstacles.length === 1 && run.error) {
      const cause = obstacles[0] === "template" && isHostile(spec) ? "hostile" : obstacles[0];
      world.note(`stopped by ${cause}`);
      const isNamed = CAUSES[cause]?.test(run.error.message) ?? true;
      assert.ok(isNamed, `the promise: the error does not name its cause (${cause}): ${run.error.message}`);
    }
  }

  /** The state does not have the pool, although an earlier create may have made machines. */
  async #createAgain() {
    const { random, world } = this;
    if (!world.cloud.traits.hosts && random.chance(0.3)) {
      world.note("another region without a state");
      this.spec = { ...this.spec, region: random.pick(REGIONS) };
    }
    await this.up(this.injector.faults());
  }

  /** Ends the faults, and mends as many machines as would keep repair held off. */
  async #calmDown() {
    const { cloud, clock, cluster } = this.world;
    cloud.fullZones.clear();
    this.person.finish();
    await clock.sleep(60_000);
    const sick = cloud.all().filter(({ harm, wasReady }) => harm && wasReady);
    const holdsData = ({ name }) => cluster.volumes.on(name).length > 0;
    // No repair reaches a pool that is waiting to be deleted.
    const left = sick
      .filter((machine) => !holdsData(machine) && machine.pool === this.spec.name)
      .slice(0, limitsOf(this.spec, cloud.traits).sick);
    for (const machine of sick) if (!left.includes(machine)) cloud.heal(machine);
    await clock.sleep(HOUR_MS);
  }

  /** Does what the errors ask of a person: makes room, lets data go, mends a workload. */
  async #clearObstacles() {
    const { world } = this;
    const { cluster, cloud, stack, clock } = world;
    const isHarmed = cloud.all().some(({ harm }) => harm);
    // A pool whose first `up` was killed is left behind if it leaves the program before another.
    const isUnstored = stack.state?.spec.name !== this.spec.name;
    if (isUnstored && renamedWithoutHolder(world, this.spec)) await stack.up(this.spec);
    this.spec = { ...this.spec, name: (renamedWithoutHolder(world, this.spec) ?? this).spec.name };
    // Machines that no state leads to are reached by naming their region again.
    const stranded = cloud.all().find(({ region }) => !stack.regions.has(region));
    if (stranded && stranded.region !== this.spec.region) this.spec = { ...this.spec, region: stranded.region };
    const obstacles = obstaclesTo(world, this.spec);
    // A restart drains a Node that no new machine makes up for.
    const isTight =
      cloud.all().some(isHostile) || obstaclesTo(world, { ...this.spec, size: this.spec.size - 1 }).includes("room");
    const { most, floor } = limitsOf(this.spec, cloud.traits);
    const isFull = cloud.all().some(isHostile) && cloud.machines.size >= most;
    // Pods have landed on a failed canary, and rule 7 keeps the machines that are too small for them.
    const others = cloud.all().filter(({ image }) => image !== "pressured");
    const isBoxedIn =
      isFull &&
      others.length <= floor &&
      others.every(({ image }) => image === "tiny") &&
      cloud.all().some((machine) => !others.includes(machine) && cluster.pods.on(machine.name).some(isHealthy));
    if (obstacles.includes("room") || (isHarmed && isTight) || isBoxedIn) cluster.addOutsider();
    if (obstacles.includes("copy")) cloud.copies.clear();
    if (obstacles.includes("cordon")) for (const machine of cloud.all()) this.person.uncordon(machine);
    if (obstacles.includes("heldTemplate")) this.spec = { ...this.spec, holdBack: 0 };
    if (obstacles.includes("data")) for (const { name } of cloud.all()) cluster.volumes.lose(name);
    if (obstacles.includes("data")) cluster.workloads.scale(cluster.workloads.apps.get("ledger"), 0);
    // The sick machine has to go first, its pods crash on those with room, and the limits allow no other.
    const isCornered = isHarmed && (isFull || cloud.all().every((machine) => machine.harm || isHostile(machine)));
    if (obstacles.includes("budget") || isCornered) this.#mendWorkloads();
    this.#grantIfAsked();
    if (obstacles.length > 0 || isCornered) await clock.sleep(120_000);
    if (obstaclesTo(world, this.spec).includes("refusal")) this.spec = { ...this.spec, strategy: "replace" };
  }

  /** Acts on an error whose cause could not be seen beforehand. False if it has no such cause. */
  #answer(run, lookedAt) {
    const { world, spec } = this;
    const deadNode = deadNodeOfOldPool(world, spec, run);
    if (deadNode) world.cluster.nodes.remove(deadNode);
    const crashes = crashesOnOldPool(world, spec, run);
    if (crashes) this.#mendWorkloads();
    return !!deadNode || crashes || aroseByItself(world, spec, run, lookedAt);
  }

  #mendWorkloads() {
    const { cluster, cloud } = this.world;
    for (const app of cluster.workloads.apps.values()) app.fragile = false;
    for (const { name } of cloud.all()) cluster.pods.resume(name);
  }

  #grantIfAsked() {
    if (obstaclesTo(this.world, this.spec).includes("permission")) this.world.cluster.grants = GRANTS.current;
  }

  async #comeRight() {
    const { world } = this;
    const { stack, cloud, cluster, clock } = world;
    cloud.fullZones.clear();
    this.person.finish();
    // A dead run's last create may still be on its way, and may fail.
    await clock.sleep(world.delays.cloud[1]);
    const isHarmed = this.injector.harmedAt > 0 || cloud.all().some(({ harmedAt }) => harmedAt);
    if (isHarmed || cluster.isDown) await this.#calmDown();
    const lookedAt = clock.now();
    await this.#clearObstacles();
    const lostClaims = [...cluster.volumes.local].flatMap(([claim, { isLost }]) => (isLost ? claim : []));
    let run = await stack.up(this.spec);
    if (run.error && (this.#answer(run, lookedAt) || awaitedLostReplica(world, run, lostClaims))) {
      await this.#clearObstacles();
      run = await stack.up(this.spec);
    }
    assertSucceeded(run);
    assertInOrder(world, this.spec);
    if (run.unchanged) return;
    assert.ok((await stack.up(this.spec)).unchanged, "rule 12: a pool that is in order shows a change");
  }
}

/** Resolves to the seed's world if every rule held. */
async function simulate(seed, options = {}) {
  const world = new World(seed, options);
  await world.play(() => new Story(world).tell()).finally(() => delete process.env.MUSTER_DELETE_UNREACHABLE);
  return world;
}

module.exports = { simulate };
