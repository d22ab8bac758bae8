// What may rightly stop a run. One that meets none of these must finish.
const { hasSettingsOf, isCurrent, isMadeFrom, limitsOf, podsDownOf } = require("../referee/limits.js");
const { ERRORING_IMAGE, isHostile, isSound } = require("../world/images.js");
const { DEDICATED, isMaintained, isTerminating } = require("../world/objects.js");

const needsRoom = ({ podSpec, unplaceable }) => podSpec.containers[0].resources.requests.cpu !== "0m" && !unplaceable;
const podsOf = ({ slots }) => [...slots.values()].filter(({ isDone }) => !isDone).length;

/** Whether every pod fits, on as few Nodes as the limits allow wherever a workload cannot be down as a whole. */
function hasRoom({ cluster, cloud, referee }, spec) {
  const apps = [...cluster.workloads.apps.values()].filter((app) => needsRoom(app) && podsOf(app) > 0);
  const demand = apps.reduce((sum, app) => sum + podsOf(app), 0);
  if (cluster.outsiderRoom >= demand) return true;
  if (spec.size === 0) return apps.every(({ maxUnavailable }) => maxUnavailable === undefined);
  const isDedicated = (taints) => taints?.some(({ key }) => key === DEDICATED);
  if (isDedicated(spec.taints) && apps.some(({ tolerates }) => tolerates === "none")) return false;
  const isPaced = (app) => (app.maxUnavailable ?? podsDownOf(spec, app.replicas)) < podsOf(app);
  // A new NoExecute taint, like a restart, needs a drain that no new machine makes up for.
  const awaitsTaint = cloud.all().some(({ name }) => !isDedicated(cluster.nodes.get(name)?.spec.taints));
  const out = Math.max(limitsOf(spec, cloud.traits).unavailable, isDedicated(spec.taints) && awaitsTaint ? 1 : 0);
  const closed = cloud.all().filter(({ name }) => referee.nodes.isForeign(name)).length;
  const nodes = spec.size - closed - (apps.some(isPaced) ? out : 0);
  return Math.max(0, nodes) * cloud.traits.room + cluster.outsiderRoom >= demand;
}

function keepsData({ cluster, cloud }, spec) {
  if (spec.drain?.deleteLocalData) return false;
  const mustShrink = cloud.machines.size > spec.size;
  const mustGo = (machine) => mustShrink || machine.pool !== spec.name || !isCurrent(machine, spec);
  return cloud.all().some((machine) => cluster.volumes.on(machine.name).length > 0 && mustGo(machine));
}

function forbidsReplacing({ cloud }, spec) {
  if (spec.strategy === "inPlace") return cloud.all().some((machine) => !hasSettingsOf(machine, spec));
  return spec.allowReplace === false && cloud.all().some((machine) => !isMadeFrom(machine, spec));
}

/** Kubernetes evicts no crashing pod while its budget is short of healthy ones. */
function hasStuckBudget({ cluster: { workloads, budgets } }) {
  const crashes = ({ pod }) => pod?.spec.nodeName && !isTerminating(pod) && workloads.crashes(pod);
  return [...workloads.apps.values()].some(({ name, slots, annotations }) => {
    // Nor does Muster evict one that asks not to be disrupted.
    if (annotations) return [...slots.values()].some((slot) => !slot.isDone && crashes(slot));
    const { currentHealthy, desiredHealthy } = budgets.store.get(name)?.status ?? {};
    return (currentHealthy < desiredHealthy || desiredHealthy === 0) && [...slots.values()].some(crashes);
  });
}

/** Without the right to read a StatefulSet, a pod that was scaled away looks like one that cannot be made. */
function hidesScaleDown({ cluster: { grants, workloads } }) {
  const hasShrunk = ({ kind, hasShrunk }) => kind === "StatefulSet" && hasShrunk;
  return !grants.allows("get", "apps", "statefulsets") && [...workloads.apps.values()].some(hasShrunk);
}

/** A pool to be deleted whose holder never reached the state. It looks like one that `up --target` has left out. */
function renamedWithoutHolder({ cluster, stack }, spec) {
  const resources = stack.state ? [stack.state, ...stack.replaced] : [];
  const isUnknown = (holder) => holder && !resources.some(({ id }) => id === holder);
  return resources.find((old) => old.spec.name !== spec.name && isUnknown(cluster.recordOf(old.outputs.owner)?.holder));
}

function mayFailCheck({ monitoring, cloud, clock }, spec) {
  return monitoring.troubledUntil > clock.now() || [spec, ...cloud.all()].some(({ image }) => image === ERRORING_IMAGE);
}

/** The names of what stands in the way of this spec now. */
function obstaclesTo(world, spec) {
  const { cloud, cluster, stack } = world;
  const machines = cloud.all();
  // The delete of a renamed pool goes by the inputs that it last had.
  const specs = [
    spec,
    ...[stack.state, ...stack.replaced].flatMap((old) => (old?.spec.name !== spec.name && old?.spec) || []),
  ];
  const found = {
    template: !isSound(spec),
    heldTemplate: spec.holdBack > 0 && machines.some((machine) => !isSound(machine)),
    check: !!spec.rollout?.checks && mayFailCheck(world, spec),
    // The run that finishes an interrupted rollback fails as the first one would have.
    rollback: !!spec.stable && !!cluster.recordOf(stack.state?.outputs.owner)?.rollingBack,
    harm: machines.some(({ harm }) => harm),
    capacity: cloud.fullZones.size === cloud.traits.zones.length,
    maintenance: machines.some(({ maintainedAt }) => maintainedAt) || cluster.nodes.all().some(isMaintained),
    room: !hasRoom(world, spec) || (spec.size === 0 && specs.length > 1),
    data: specs.some(({ drain }) => keepsData(world, { ...spec, drain })),
    // To a pool's delete, a machine that is gone with its data looks like one that a wrong list leaves out.
    lostData: specs.length > 1 && [...cluster.volumes.local.values()].some(({ isLost }) => isLost),
    refusal: forbidsReplacing(world, spec),
    budget: hasStuckBudget(world),
    holder: !!renamedWithoutHolder(world, spec),
    permission: hidesScaleDown(world),
    // A copy stops a delete, and passes for a sick machine if no list showed it beside its original.
    copy: [...cloud.copies].some(({ name }) => specs.length > 1 || !cloud.machines.has(name)),
    // Once evicted, such a pod can come back only when that person lifts their cordon.
    cordon: machines.some(({ name }) => world.referee.nodes.isForeign(name) && cluster.volumes.on(name).length > 0),
  };
  return Object.keys(found).filter((name) => found[name]);
}

/** Whether a pod that the run never evicted has bound a local volume since `lookedAt`, or crashes under a budget. */
function aroseByItself(world, spec, { error, evictions }, lookedAt) {
  const obstacles = obstaclesTo(world, spec);
  const wasEvicted = (app) => evictions.some(({ slot }) => slot.app.name === app);
  const isNewAndNamed = ([claim, { since }]) => since >= lookedAt && error.message.includes(claim);
  if (obstacles.includes("data") && [...world.cluster.volumes.local].some(isNewAndNamed)) return !wasEvicted("ledger");
  const [, app] =
    /PodDisruptionBudget \w+\/(\w+) allows no disruption .*the pod is not Ready/.exec(error.message) ?? [];
  return obstacles.includes("budget") && !!app && !wasEvicted(app);
}

/** The Node that the error asks to delete. Nothing repairs a renamed pool, whose delete comes after the failed pool's turn. */
function deadNodeOfOldPool({ cloud }, spec, { error }) {
  const [, name] = /is stuck terminating on (\S+); if that machine is gone/.exec(error?.message) ?? [];
  const [, failed] = /^Machine (\w+)-/.exec(error?.message) ?? [];
  const isOfOtherPool = name && failed && [failed, spec.name].every((pool) => !name.startsWith(`${pool}-`));
  return isOfOtherPool && !cloud.machines.has(name) ? name : undefined;
}

/** Whether the error quotes a pod that crashes on the bad template of a renamed pool, which this one cannot close. */
function crashesOnOldPool({ cloud }, spec, { error }) {
  const isQuoted = ({ name }) => error.message.includes(`is not Ready on ${name}: `);
  const isOfNewPool = error?.message.startsWith(`Machine ${spec.name}-`);
  return (
    isOfNewPool && cloud.all().some((machine) => machine.pool !== spec.name && isHostile(machine) && isQuoted(machine))
  );
}

/** Whether a drain has waited, as rule 17 asks, for an evicted replica whose lost volume was replaced only in mid-run. */
function awaitedLostReplica({ cluster }, { error }, lostClaims) {
  const [, pod] = /drain.maxUnavailable allows[^]* pod default\/(ledger-\d) is Pending/.exec(error.message) ?? [];
  return lostClaims.includes(`data-${pod}`) && cluster.workloads.apps.get("ledger").evictions > 0;
}

module.exports = {
  aroseByItself,
  awaitedLostReplica,
  crashesOnOldPool,
  deadNodeOfOldPool,
  obstaclesTo,
  renamedWithoutHolder,
};
