const { assertSucceeded } = require("./outcome.js");
const { World } = require("./world/index.js");
const { cloudError } = require("./world/provider.js");

const SPEC = { size: 3, version: "1.33.4", image: "first", region: "north" };
const APPS = { web: { replicas: 3, maxUnavailable: 1 } };

/**
 * Plays a story that starts from a pool in order, with pods of these apps on it. Unless `alone` is set, a Node outside
 * the pool has room for them all.
 * @param {{ seed?: number, spec?: object, apps?: object, alone?: boolean } & ConstructorParameters<typeof World>[1]} options
 * @param {(world: World, spec: any) => Promise<any>} story
 */
function withPool({ seed = 1, spec: given, apps = APPS, alone, ...options }, story) {
  const spec = { ...SPEC, ...given };
  return new World(seed, options).play(async (world) => {
    if (spec.autoscaling) world.cluster.allowAgent();
    if (!alone) world.cluster.addOutsider();
    assertSucceeded(await world.stack.up(spec));
    for (const [name, app] of Object.entries(apps)) world.cluster.workloads.deploy(name, app);
    await world.clock.sleep(5000);
    return story(world, spec);
  });
}

const machinesIn = ({ cloud }, zone) => cloud.all().filter(({ placement }) => placement.zone === zone);

const MINUTE = 60_000;

/** The story gets the spec of a new image. `minutes` says how long pods take to start and stop, and machines to boot. */
function withSlowPool({ apps, minutes, traits = {}, ...more }, story) {
  const spec = { ...more, joinTimeout: "15m", drain: { timeout: "15m" } };
  return withPool({ alone: true, apps, spec, traits }, async (world, spec) => {
    await world.clock.sleep(MINUTE);
    for (const [name, count] of Object.entries(minutes)) world.delays[name] = [count * MINUTE, count * MINUTE];
    await story(world, { ...spec, image: "second" });
  });
}

/** For a story in which a pod goes down with its machine, or a list is wrong for a whole run. */
function excuse(world, ...excused) {
  for (const rules of world.referee.rules) {
    rules.violation = (rule, message) => excused.includes(rule) || world.referee.violation(rule, message);
  }
}

/** A provider for `sabotage` whose cloud denies every delete until `allowDeletes` is called. */
function refusingDeletes() {
  let isRefusing = true;
  const provider = (real) => ({
    ...real,
    delete: (...args) => (isRefusing ? Promise.reject(cloudError("denied")) : real.delete(...args)),
  });
  return { provider, allowDeletes: () => void (isRefusing = false) };
}

module.exports = { excuse, machinesIn, MINUTE, refusingDeletes, SPEC, withPool, withSlowPool };
