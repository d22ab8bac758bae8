// What can happen to a pool that exists. Each round is given the story.
const { BAD_IMAGES, BAD_VERSION, FLAWED_IMAGES, HOSTILE_IMAGES } = require("../world/images.js");
const { DEDICATED } = require("../world/objects.js");
const { withAgents } = require("./agentRound.js");
const { CONTROL_ROUNDS } = require("./controlRounds.js");
const { when } = require("./faults.js");
const { anyLimits, anySize } = require("./setting.js");

const REGIONS = ["north", "south", "west"];

/** Edits to the program, and other news that an `up` has to act on. */
const CHANGES = {
  version: ({ random }) => ({ version: random.pick(["1.33.4", "1.33.5", "1.34.3"]) }),
  size: ({ random, world }) => ({ size: random.chance(0.1) ? 0 : anySize(world) }),
  image: ({ random }) => ({ image: random.pick(["first", "second", "third"]) }),
  region: ({ random, world }) => !world.cloud.traits.hosts && { region: random.pick(REGIONS) },
  subnet: ({ random }) => ({ subnet: random.pick(["one", "two"]) }),
  limits: ({ world }) => anyLimits(world),
  steering: ({ spec }) => ({ rollout: { ...spec.rollout, closeOldNodes: !spec.rollout?.closeOldNodes } }),
  credentials: ({ random }) => ({ credentials: random.text(4) }),
  nodes: ({ person }) => void person.act(),
  taints({ spec: { taints = [] } }) {
    const others = taints.filter(({ key }) => key !== DEDICATED);
    return { taints: others.length < taints.length ? others : [...taints, { key: DEDICATED, effect: "NoExecute" }] };
  },
  drift({ random, world }) {
    // Drift is told through the list.
    const listed = world.cloud.all().filter(({ listedAt }) => listedAt <= world.clock.now());
    Object.assign(random.pick(listed) ?? {}, { drifted: true });
  },
  workloads({ random, world: { cluster, cloud }, spec }) {
    const name = `job${cluster.workloads.apps.size}`;
    const annotations = random.chance(0.5) ? { "karpenter.sh/do-not-disrupt": "true" } : undefined;
    const pinnedTo = random.chance(0.3) && spec.size > 0 && random.pick(cloud.all())?.name;
    if (pinnedTo)
      cluster.workloads.deploy(`pinned${cluster.workloads.apps.size}`, { replicas: 1, pinnedTo, tolerates: "all" });
    else
      cluster.workloads.deploy(name, {
        kind: "Job",
        replicas: random.between(1, 2),
        runsForMs: random.between(5000, 25_000),
        annotations,
      });
  },
};

function change(story) {
  const { random, world } = story;
  const replacing = story.spec.strategy === "inPlace" ? ["version", "version"] : ["image", "image", "region", "subnet"];
  const kinds = [
    "version",
    "size",
    "size",
    "nodes",
    "limits",
    "credentials",
    "steering",
    "taints",
    "drift",
    "workloads",
    ...replacing,
  ];
  for (let count = random.pick([1, 2, 2, 3]); count > 0; count--) {
    const kind = random.pick(kinds);
    world.note(`${kind} change`);
    story.spec = { ...story.spec, ...CHANGES[kind](story) };
  }
}

async function update(story) {
  change(story);
  await story.up(story.random.chance(0.7) ? story.injector.faults() : {});
}

/** A template that fails, is perhaps tried again, and is then taken back. */
async function badTemplate(story) {
  const { random, world, injector, spec: good } = story;
  const { checksHealth } = world.cloud.traits;
  const canShow = (image) =>
    image === "checkThrows" ? checksHealth : image !== "noDaemon" || world.cluster.workloads.apps.has("logs");
  const images = random.pick([BAD_IMAGES, FLAWED_IMAGES.filter(canShow), HOSTILE_IMAGES]);
  const byVersion = good.strategy === "inPlace" || random.chance(0.05);
  story.spec = { ...good, ...(byVersion ? { version: BAD_VERSION } : { image: random.pick(images) }) };
  world.note(byVersion ? "bad version" : story.spec.image);
  for (let tries = random.pick([1, 1, 2]); tries > 0; tries--)
    await story.up(random.chance(0.3) ? injector.faults() : {});
  if (random.chance(0.25)) {
    injector.harm();
    await world.clock.sleep(30_000);
    await world.stack.repair();
  }
  story.spec = good;
}

/** A change that the program forbids, and its revert. */
async function forbiddenChange(story) {
  const { random, spec } = story;
  const guard = spec.strategy === "inPlace" ? {} : { allowReplace: false };
  const edit = random.pick([
    { subnet: "three" },
    { image: "fourth" },
    !story.world.cloud.traits.hosts && { region: "east" },
  ]);
  story.world.note("forbidden change");
  story.spec = { ...spec, ...guard, ...edit };
  await story.up({});
  story.spec = spec;
}

async function harm(story) {
  const { random, world, injector } = story;
  for (let count = random.pick([1, 1, 2, 3]); count > 0; count--) injector.harm();
  await world.clock.sleep(random.pick([0, 12_000, 30_000, 30_000]));
  if (random.chance(0.35)) return world.stack.repair(injector.faults());
  if (random.chance(0.55)) return story.up(injector.faults());

  // An `up` meets a supervisor, which may be frozen past its lease.
  const isFrozen = random.chance(0.5);
  const freeze = (run) => (world.note("frozen supervisor"), run.freeze(random.between(12_000, 45_000)));
  const repair = world.stack.repair(isFrozen ? { at: new Map([[random.between(10, 80), freeze]]) } : {});
  await world.clock.sleep(random.between(0, 5000));
  if (random.chance(0.5)) change(story);
  await Promise.all([repair, story.up(isFrozen ? {} : injector.faults())]);
}

/** Runs that cannot see the machines, or see too many. */
async function doubt(story) {
  const { random, world, injector } = story;
  const { cloud, cluster, stack } = world;
  const machines = cloud.all();
  const isSettled = ({ name, wasReady }) => wasReady && cluster.recorded[name]?.phase === "serving";
  if (machines.length === 0 || !machines.every(isSettled)) return;
  const kind = random.pick(["copy", "second account", "second account", "empty list"]);
  if (kind === "copy") {
    world.note(kind);
    cloud.copy(random.pick(machines));
    return story.up(injector.faults());
  }
  // Without a scope, only a kubelet that reports can tell a machine that is out of sight from one that is gone.
  const hasScope = kind === "second account" && cloud.traits.scoped;
  const reports = ({ name, harm }) => !harm && cluster.kubelets.isReporting(name) && cluster.nodes.get(name);
  if (!hasScope && !machines.every(reports)) return;
  world.note(kind);
  const ailing = random.chance(0.5) ? machines.filter(({ harm }) => !harm) : [];
  for (const machine of ailing) cloud.harm(machine, hasScope ? "stopped" : "notReady");
  if (ailing.length > 0) injector.harmedAt = world.clock.now();
  await world.clock.sleep(random.pick([0, 30_000]));
  const faults = kind === "empty list" ? { lists: "empty" } : { account: "account-2" };
  // A renamed pool that has no machine yet belongs to no account, and may be built in any.
  const mayBuild = kind === "empty list" || machines.some(({ pool }) => pool === stack.state.spec.name);
  const builds = mayBuild ? [() => stack.up(stack.state.spec, faults), () => stack.repair(faults)] : [];
  await random.pick([...builds, () => stack.destroy(faults)])();
  for (const machine of ailing) cloud.heal(machine);
  await world.clock.sleep(10_000);
}

/** `up --replace`, which starts without a state. */
async function handOver(story) {
  const { random, world, injector } = story;
  const { stack, cluster } = world;
  const kind = random.pick(["plain", "plain", "killed at its end", "older state", "unreachable"]);
  world.note(`hand-over, ${kind}`);
  const backup = { state: stack.state, replaced: [...stack.replaced] };
  if (kind === "plain") {
    if (random.chance(0.3)) story.spec = { ...story.spec, ...CHANGES.region(story) };
    return story.up({ ...injector.faults(), replace: true });
  }
  if (kind === "killed at its end") {
    const leases = cluster.store("Lease");
    const before = leases.history.length;
    const isReleased = () =>
      leases.history
        .slice(before)
        .some(({ type, object }) => type === "DELETED" && object.metadata.name.startsWith("muster-pool"));
    await story.up({ ...when(isReleased, (run) => run.kill()), replace: true });
    return stack.destroy({});
  }
  if (kind === "unreachable") {
    process.env.MUSTER_DELETE_UNREACHABLE = "true";
    await story.up({
      ...when(
        () => stack.replaced.length > 0,
        () => cluster.goDown(15_000),
      ),
      replace: true,
    });
    delete process.env.MUSTER_DELETE_UNREACHABLE;
    return;
  }
  await story.up({ replace: true });
  const latest = { state: stack.state, replaced: stack.replaced };
  Object.assign(stack, backup);
  await stack.destroy({});
  if (stack.state) Object.assign(stack, latest);
}

async function rename(story) {
  const { random, world, injector, spec } = story;
  // Two pools cannot share a fixed list of hosts.
  if (world.cloud.traits.hosts) return;
  story.spec = {
    ...spec,
    name: `pool${world.stack.runs.length}`,
    image: random.pick([spec.image, "second", ...HOSTILE_IMAGES]),
  };
  await story.up(random.chance(0.4) ? injector.faults() : {});
  if (HOSTILE_IMAGES.includes(story.spec.image)) story.spec = { ...story.spec, image: spec.image };
}

const destroy = (story) => story.world.stack.destroy(story.injector.faults());

const times = (count, round) => Array(count).fill(round);
const ROUNDS = [
  ...[times(9, update), times(5, badTemplate), times(6, harm), times(2, doubt), times(2, handOver)].flat(),
  ...[forbiddenChange, rename, destroy],
  ...CONTROL_ROUNDS,
  ...times(3, withAgents),
];

module.exports = { ROUNDS, REGIONS };
