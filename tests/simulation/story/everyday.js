// A larger pool in good health, with real timings and with workloads that the scheduler may not put just anywhere.
const assert = require("node:assert/strict");
const { assertInOrder, assertSucceeded } = require("../outcome.js");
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

function drawEvents(world) {
  const { random, cluster } = world;
  const { workloads, pods } = cluster;
  const at = new Map();
  const sometime = (probability, name, act) =>
    random.chance(probability) && at.set(random.between(0, 500), (run) => (world.note(name), act(run)));
  sometime(0.2, "kill", (run) => run.kill());
  sometime(0.1, "stop", (run) => run.stop());
  sometime(0.2, "scale", () => {
    const app = workloads.apps.get(random.pick(["web", "api"]));
    if (app) workloads.scale(app, random.between(1, 8));
  });
  sometime(0.2, "deleted pod", () => {
    const isDrained = (pod) => cluster.nodes.get(pod.spec.nodeName)?.spec.unschedulable;
    const pod = random.pick(pods.store.all().filter((pod) => isHealthy(pod) && isDrained(pod)));
    if (pod) pods.terminate(pod);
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

async function tell(world) {
  const { random, cloud, cluster, clock, stack } = world;
  const zones = random.between(1, 3);
  const anySize = () => random.between(Math.max(2, zones), 8);
  const size = anySize();
  const change = random.pick(["image", "image", "image", "version", "size", "both", "name"]);
  const newSize = change === "size" || change === "both" ? anySize() : size;
  cloud.traits.zones = ["a", "b", "c"].slice(0, zones);
  if (random.chance(0.5)) cluster.grants = GRANTS.current;
  const spec = {
    ...{ name: "workers", size, version: "1.33.4", image: "first", region: "north", joinTimeout: "15m" },
    ...random.pick([{}, {}, {}, { maxSurge: 2 }, { maxSurge: "100%" }, { maxSurge: 0 }, { maxUnavailable: 1 }]),
    ...(change === "version" && { strategy: "inPlace" }),
    drain: { timeout: "15m" },
    health: {},
  };
  assertSucceeded(await stack.up(spec));
  const apps = drawApps(world, Math.min(size, newSize));
  world.trace?.(`setting: ${JSON.stringify({ zones, apps })}`);
  for (const [name, app] of apps) cluster.workloads.deploy(name, app);
  await clock.sleep(10 * MINUTE);
  assert.deepEqual(shortApps(world), [], "the story's workloads do not fit");

  world.note(`${change} change`);
  const changes = {
    image: { image: "second" },
    both: { image: "second" },
    version: { version: "1.34.1" },
    name: { name: "renamed" },
  };
  const next = { ...spec, size: newSize, ...changes[change] };
  let run = await stack.up(next, drawEvents(world));
  if (run.killed || run.controller.signal.aborted) run = await stack.up(next);
  await clock.sleep(10 * MINUTE);
  assert.deepEqual(shortApps(world), [], `the promise: ${shortApps(world)} stayed down, ${run.succeeded}`);
  if (run.error && (next.maxSurge === 0 || next.strategy) && needsSurge(world))
    return assert.match(run.error.message, /PodDisruptionBudget/);
  assertSucceeded(run);
  assertInOrder(world, next);
}

/** Resolves to the seed's world if every rule held. */
async function simulateEveryday(seed, options = {}) {
  const world = new World(seed, { delays: DELAYS, ...options });
  await world.play(tell);
  return world;
}

module.exports = { simulateEveryday };
