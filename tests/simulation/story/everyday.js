// A larger pool in good health, with real timings and with workloads that the scheduler may not put just anywhere.
const assert = require("node:assert/strict");
const { assertInOrder, assertSucceeded } = require("../outcome.js");
const { HOSTILE_IMAGES } = require("../world/images.js");
const { World } = require("../world/index.js");
const { HOSTNAME, isHealthy, ZONE } = require("../world/objects.js");
const { GRANTS } = require("../world/rbac.js");

const MINUTE = 60_000;
const DELAYS = { boot: [40_000, 90_000], delete: [5000, 40_000], podStart: [2000, 30_000], podStop: [500, 25_000] };

/** Each fits on `fewest` Nodes that are spread over the zones. */
function drawApps({ random, cloud: { traits } }, fewest) {
  const budget = () => random.pick([1, undefined]);
  const stateful = () => ({ kind: "StatefulSet", ordered: random.chance(0.5), maxUnavailable: budget() });
  const upTo = (most) => random.between(1, most);
  const apps = {
    web: { replicas: upTo(8), maxUnavailable: budget() },
    api: { replicas: upTo(8), maxUnavailable: budget(), spreadBy: random.pick([ZONE, HOSTNAME]) },
    ingress: { replicas: upTo(fewest), maxUnavailable: budget(), apartBy: HOSTNAME },
    db: { ...stateful(), replicas: upTo(3), volume: "zonal" },
    queue: { ...stateful(), replicas: upTo(traits.zones.length), volume: "zonal", apartBy: ZONE },
    search: { ...stateful(), replicas: upTo(fewest), volume: "zonal", spreadBy: ZONE, apartBy: HOSTNAME },
    metrics: { ...stateful(), replicas: upTo(4), volume: "zonal", spreadBy: ZONE },
    logs: { kind: "DaemonSet", tolerates: "all" },
  };
  return Object.entries(apps).filter(() => random.chance(0.5));
}

function drawEvents(world, { drain }, isDoomed) {
  const { random, cluster } = world;
  const { workloads, pods } = cluster;
  const at = new Map();
  // Kubernetes evicts no crashing pod while its PodDisruptionBudget is short of healthy ones.
  const mayRestart = (app) => !!app && !(isDoomed && app.maxUnavailable);
  const sometime = (probability, name, act) =>
    random.chance(probability) && at.set(random.between(0, 500), (run) => (world.note(name), act(run)));
  sometime(0.2, "kill", (run) => run.kill());
  sometime(0.1, "stop", (run) => run.stop());
  sometime(0.2, "scale", () => {
    const app = workloads.apps.get(random.pick(["web", "api"]));
    if (mayRestart(app)) workloads.scale(app, random.between(1, 8));
  });
  // Under pod surge the checker would blame an eviction that was already on its way.
  sometime(drain.podSurge ? 0 : 0.2, "deleted pod", () => {
    const isDrained = (pod) => cluster.nodes.get(pod.spec.nodeName)?.spec.unschedulable;
    const pod = random.pick(pods.store.all().filter((pod) => isHealthy(pod) && isDrained(pod)));
    if (pod && mayRestart(workloads.slotOf(pod).app)) pods.terminate(pod);
  });
  return { at };
}

const shortApps = ({ cluster: { workloads } }) =>
  [...workloads.apps.values()]
    .filter((app) => workloads.podsOf(app).filter(isHealthy).length < app.replicas)
    .map(({ name }) => name);

/** Whether two pods under one PodDisruptionBudget have their disks in a zone of one Node, which no drain can empty. */
function needsSurge({ cluster: { workloads, volumes }, cloud }) {
  const isLonely = (zone) => cloud.all().filter(({ placement }) => placement.zone === zone).length === 1;
  return [...workloads.apps.values()].some((app) => {
    const zones = workloads
      .podsOf(app)
      .flatMap((pod) => volumes.zoneOf(pod) ?? [])
      .filter(isLonely);
    return app.maxUnavailable && new Set(zones).size < zones.length;
  });
}

/** By name, what each does before the run, and the inputs that it changes. */
const CHANGES = {
  image: () => ({ image: "second" }),
  version: () => ({ version: "1.34.1" }),
  size: (_, size) => ({ size }),
  "size and image": (_, size) => ({ size, image: "second" }),
  name: () => ({ name: "renamed" }),
  "bad image": ({ random }) => ({ image: random.pick(HOSTILE_IMAGES) }),
  "stock-out": ({ random, cloud }) => {
    cloud.fullZones.set(random.pick(cloud.traits.zones), "early");
    return { image: "second" };
  },
  async "dead machine"({ random, cloud, clock }) {
    cloud.harm(random.pick(cloud.all()), random.pick(["broken", "vanished"]));
    await clock.sleep(10 * MINUTE);
    return { image: random.pick(["first", "second"]) };
  },
};

function drawSpec({ random }, size, change) {
  return {
    ...{ name: "workers", size, version: "1.33.4", image: "first", region: "north", joinTimeout: "15m" },
    ...random.pick([{}, {}, {}, { maxSurge: 2 }, { maxSurge: "100%" }, { maxSurge: 0 }, { maxUnavailable: 1 }]),
    ...(change === "version" && { strategy: "inPlace" }),
    rollout: random.pick([{}, {}, {}, { closeOldNodes: true }, { soak: "2m" }].slice(0, change === "version" ? 4 : 5)),
    drain: { timeout: "15m", podSurge: random.pick([undefined, undefined, undefined, "25%"]) },
    health: {},
  };
}

/** A run may fail, but must not leave a workload short. One that is killed or stopped is begun again. */
async function upAndLook(world, spec, faults) {
  let run = await world.stack.up(spec, faults);
  if (run.killed || run.controller.signal.aborted) run = await world.stack.up(spec);
  await world.clock.sleep(10 * MINUTE);
  const short = shortApps(world);
  assert.ok(short.length === 0, `the promise: ${short} stayed down after ${run.error?.message ?? "a success"}`);
  return run;
}

async function tell(world) {
  const { random, cloud, cluster, clock, stack } = world;
  const zones = random.between(1, 3);
  const [size, otherSize] = [0, 0].map(() => random.between(Math.max(2, zones), 8));
  const change = random.pick(["image", "image", ...Object.keys(CHANGES)]);
  cloud.traits.zones = ["a", "b", "c"].slice(0, zones);
  if (random.chance(0.5)) cluster.grants = GRANTS.current;
  const spec = drawSpec(world, size, change);
  assertSucceeded(await stack.up(spec));
  const apps = drawApps(world, change.startsWith("size") ? Math.min(size, otherSize) : size);
  world.trace?.(`setting: ${JSON.stringify({ zones, apps })}`);
  for (const [name, app] of apps) cluster.workloads.deploy(name, app);
  await clock.sleep(10 * MINUTE);
  assert.deepEqual(shortApps(world), [], "the story's workloads do not fit");

  world.note(`${change} change`);
  let next = { ...spec, ...(await CHANGES[change](world, otherSize)) };
  const hasSurge = next.maxSurge !== 0 && !next.strategy;
  const isDoomed = change === "bad image" || change === "stock-out";
  if (isDoomed) {
    // Without surge, a machine is gone before its replacement turns out to be of no use.
    const { error } = await (hasSurge ? upAndLook(world, next, drawEvents(world, next, true)) : stack.up(next));
    cloud.fullZones.clear();
    if (change === "bad image") next = spec;
    else if (error && !hasSurge) await stack.up({ ...next, size: size + 1 });
  }
  const run = await upAndLook(world, next, isDoomed ? {} : drawEvents(world, next, false));
  if (run.error && !hasSurge && needsSurge(world)) return assert.match(run.error.message, /PodDisruptionBudget/);
  // Where every zone has disks, Muster cannot tell which needs the machine that does not divide evenly.
  const isUnevenShrink = next.size < size && next.size % zones > 0;
  if (run.error && isUnevenShrink) return assert.match(run.error.message, /search-\d is Pending.*anti-affinity/);
  assertSucceeded(run);
  assertInOrder(world, next);
}

/** Resolves to the seed's world if every rule held. */
async function simulate(seed, options = {}) {
  const world = new World(seed, { delays: DELAYS, ...options });
  await world.play(tell);
  return world;
}

module.exports = { CHANGES, simulate };
