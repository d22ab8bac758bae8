const { KubeError } = require("../product.js");

const HARMS = ["silent", "broken", "blip", "notReady", "stopped", "vanished", "pressure", "nodeDeleted"];
const RATES = {
  lostApiReply: 0.04,
  apiThrottling: 0.03,
  throttling: 0.1,
  lostCloudReply: 0.05,
  cloudError: 0.03,
  lateFailure: 0.2,
};

/** What goes wrong, drawn by chance. */
class FaultInjector {
  harmedAt = -Infinity;

  /**
   * @param {import("../world/index.js").World} world
   * @param {import("./person.js").Person} person
   */
  constructor(world, person) {
    this.world = world;
    this.person = person;
  }

  harm(candidates = this.world.cloud.all()) {
    const { random, cloud, clock } = this.world;
    const machine = random.pick(candidates.filter(({ state, harm }) => state === "running" && !harm));
    if (!machine) return;
    const harms = cloud.traits.checksHealth ? [...HARMS, "impaired"] : HARMS;
    const harm = random.pick(machine.wasReady ? harms : ["stopped", "vanished", "silent"]);
    this.world.note(harm, machine.name);
    if (harm === "nodeDeleted") machine.annotated = false;
    cloud.harm(machine, harm);
    this.harmedAt = clock.now();
    if (harm === "blip") clock.after(random.between(5000, 40_000), () => machine.harm && cloud.heal(machine));
  }

  /** The faults of one run. */
  faults() {
    const { world, person } = this;
    const { random, cloud, cluster, clock } = world;
    const rates = Object.fromEntries(Object.entries(RATES).filter(() => random.chance(0.15)));
    const at = new Map();
    const sometime = (probability, name, act) => {
      if (!random.chance(probability)) return;
      at.set(random.between(0, random.pick([60, 120, 240])), (run) => (world.note(name), act(run)));
    };
    const drained = () => cloud.all().filter(({ name }) => world.referee.nodes.cordonedBy.has(name));
    sometime(0.2, "harm in mid-run", () => this.harm());
    sometime(0.1, "harm in mid-run", () => this.harm(drained()));
    sometime(0.1, "harm in mid-run", (run) => this.harm(cloud.all().filter((machine) => machine.run === run)));
    sometime(0.2, "kubectl in mid-run", () => drained().forEach((machine) => person.uncordon(machine)));
    sometime(0.1, "kubectl in mid-run", () => (random.chance(0.5) ? person.act() : person.scale()));
    sometime(0.1, "API outage", () => cluster.goDown(random.between(500, 20_000)));
    sometime(0.15, "expired watch", () => cluster.endWatches(random.pick([undefined, new KubeError(410, "too old")])));
    sometime(0.1, "expired token", (run) => (run.isTokenExpired = true));
    sometime(0.08, "refused token", (run) => (run.unauthorizedUntil = clock.now() + random.between(1, 3000)));
    sometime(0.04, "freeze", (run) => run.freeze(random.between(1000, 60_000)));
    sometime(0.35, "kill", (run) => run.kill());
    sometime(0.2, "stop", (run) => run.stop());
    cloud.fullZones.clear();
    for (const zone of random.chance(0.2) ? cloud.traits.zones : []) {
      if (random.chance(0.5)) cloud.fullZones.set(zone, random.pick(["early", "late"]));
    }
    if (cloud.fullZones.size > 0) world.note("no capacity");
    const lists = random.chance(0.05) ? "twice" : undefined;
    if (lists) world.note("repeating list");
    return { rates, at, lists };
  }
}

/** Faults for a run that act once, at the first step boundary where the condition holds. */
function when(condition, act) {
  let done = false;
  return { at: { get: () => (run) => !done && condition(run) && ((done = true), act(run)) } };
}

module.exports = { FaultInjector, when };
