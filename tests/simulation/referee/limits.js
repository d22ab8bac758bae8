const share = (amount, size, round) => (typeof amount === "string" ? round((parseInt(amount) * size) / 100) : amount);

/** The counts that a spec allows, as docs/rollouts.md gives them. */
function limitsOf(spec, { hosts }) {
  const { size, strategy, maxSurge, maxUnavailable, maxUnhealthy = "33%" } = spec;
  const spare = (hosts?.length ?? Infinity) - size;
  const surge = Math.min(spare, share(maxSurge, size, Math.ceil) ?? (strategy === "inPlace" ? 0 : 1));
  const least = surge === 0 || strategy === "inPlace" ? 1 : 0;
  const unavailable = Math.max(least, share(maxUnavailable, size, Math.floor) ?? 0);
  const sick = share(maxUnhealthy, size, Math.ceil);
  return { size, surge, leastSurge: surge, unavailable, most: size + surge, floor: size - unavailable, sick };
}

/** Rule 28: an autoscaled size is the one in the pool's control, within its bounds. */
function sizeOf({ size, autoscaling }, { sizes }) {
  const asked = sizes ? Object.values(sizes).reduce((sum, part) => sum + part, 0) : size;
  return autoscaling ? Math.min(autoscaling.max, Math.max(autoscaling.min, asked)) : size;
}

/** How many pods of an app without a PodDisruptionBudget may be down. */
const podsDownOf = ({ drain }, replicas) => Math.max(1, share(drain?.maxUnavailable ?? "25%", replicas, Math.ceil));

const followsPods = ({ drain }) => drain?.awaitWorkloads !== false && !drain?.force;

const hasSettingsOf = (machine, spec) => ["image", "region", "subnet"].every((key) => machine[key] === spec[key]);
const isMadeFrom = (machine, spec) => hasSettingsOf(machine, spec) && machine.version === spec.version;
/** A person or the platform has asked for its replacement. */
const isUnwanted = (machine) => machine.annotated || machine.drifted;
const isCurrent = (machine, spec) => isMadeFrom(machine, spec) && !isUnwanted(machine);

module.exports = { followsPods, hasSettingsOf, isCurrent, isMadeFrom, isUnwanted, limitsOf, podsDownOf, sizeOf };
