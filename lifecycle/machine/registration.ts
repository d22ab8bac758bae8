import type { V1Node, V1Taint } from "@kubernetes/client-node";
import { formatDuration } from "../../inputs/fields.js";
import { nameOf } from "../../kube/kinds.js";
import { abridged } from "../../support/log.js";
import { isAtVersion, versionOf } from "../../support/versions.js";
import { Wakeup } from "../../support/wakeup.js";
import { checkHealth, describeHealth } from "../health/check.js";
import { describeReadiness, isReady } from "../health/conditions.js";
import type { TrackedMachine } from "../model/machine.js";
import { hasTaint, taintKey } from "../model/nodeState.js";
import { registrationTaints } from "../model/taints.js";
import { replacesOldNode } from "../plan/capacity.js";
import type { Run } from "../pool/run.js";
import { unexpectedTaints, unreadyDaemonSets } from "./initialization.js";
import { markNode } from "./nodeWrites.js";
import { setStatus } from "./steps.js";

const UNINITIALIZED = "node.cloudprovider.kubernetes.io/uninitialized";
// How long a Ready Node's taints are waited for where no old Node depends on it.
const TAINT_LAG_MS = 10_000;
const HEALTH_POLL_MS = 2000;
const LEAST_WAIT_FOR_VERDICT_MS = 10_000;
const DAEMON_POLL_MS = 500;
// A kubelet that is still starting registers again.
const REREGISTRATION_MS = 3000;

/** Calls `probe` after each change of the member's Node, and after `pollMs`, until it is true or the time is up. */
export async function watchNode(
  run: Run,
  member: TrackedMachine,
  { until, signal, pollMs = Infinity }: { until: number; signal: AbortSignal; pollMs?: number },
  probe: (node: V1Node | undefined) => boolean | Promise<boolean>,
): Promise<boolean> {
  const wakeup = new Wakeup(run.clock);
  const unsubscribe = run.roster.onChange(member, wakeup.wake);
  try {
    while (!(await probe(member.node))) {
      if (run.clock.now() >= until) return false;
      await wakeup.wait(Math.min(pollMs, until - run.clock.now()), signal);
    }
    return true;
  } finally {
    unsubscribe();
  }
}

/** Like `watchNode`, but it fails at once when the Node is deleted. */
async function watchRegistered(
  run: Run,
  member: TrackedMachine,
  options: Parameters<typeof watchNode>[2],
  probe: (node: V1Node) => boolean | Promise<boolean>,
): Promise<boolean> {
  return watchNode(run, member, options, async (node) => {
    if (node) return probe(node);
    const until = run.clock.now() + REREGISTRATION_MS;
    if (!member.lostNode || (await watchNode(run, member, { until, signal: options.signal }, (node) => !!node)))
      return false;
    throw new Error(
      "its Node registered and was then deleted. A cloud controller manager does that when it finds no instance for " +
        "the Node's provider id or name, or the instance lacks the cluster's tag",
    );
  });
}

/** Waits for the machine's Node, checks its version, and puts its labels and taints in place before any pod. */
export async function admitNode(run: Run, member: TrackedMachine, until: number): Promise<void> {
  const { version, rollout } = run.spec;
  const registered = await watchRegistered(
    run,
    member,
    { until, signal: run.startsHalted },
    (node) => !!versionOf(node),
  );
  if (!registered) throw new Error(`no Node registered for it within ${formatDuration(rollout.joinTimeout)}`);
  const reported = versionOf(member.node) ?? "";
  if (!isAtVersion(reported, version)) throw new Error(`its kubelet is at ${reported}, but version is ${version}`);
  await markNode(run, member, {}, { declare: true });
}

/** Waits until the Node takes pods and has been Ready for `rollout.minReady`. It may keep the `expected` taints. */
export async function awaitSteady(
  run: Run,
  member: TrackedMachine,
  until: number,
  signal: AbortSignal,
  expected: V1Taint[] = [],
): Promise<void> {
  const { clock, spec } = run;
  const within = `within ${formatDuration(spec.rollout.joinTimeout)}`;
  const watch = (end: number, probe: (node: V1Node) => boolean) =>
    watchRegistered(run, member, { until: end, signal }, probe);
  const awaitsController = !registrationTaints(spec).some(({ key }) => key === UNINITIALIZED);
  for (;;) {
    if (!(await watch(until, (node) => isReady(node) && !(awaitsController && hasTaint(node, UNINITIALIZED))))) {
      const state = isReady(member.node) ? "no cloud controller initialised it" : describeReadiness(member.node);
      throw new Error(`its Node was not Ready ${within}: ${state}`);
    }
    const steadyAt = clock.now() + spec.rollout.minReady;
    const isStrict = replacesOldNode(run);
    const obstacles = await awaitPodsAdmitted(
      run,
      member,
      { until: isStrict ? until : clock.now() + TAINT_LAG_MS, signal },
      expected,
    );
    const why = abridged(obstacles, 5, "; ");
    if (why && isStrict) throw new Error(`its Node is Ready, but could not take pods ${within}: ${why}`);
    if (why) member.entry.unproven = true;
    if (why) run.log.warn(`${member.name} is Ready, but cannot take pods yet: ${why}.`);
    if (!(await watch(steadyAt, (node) => !isReady(node)))) return;
  }
}

/** Resolves to what still keeps pods from running on a Ready Node when the time is up. */
async function awaitPodsAdmitted(
  run: Run,
  member: TrackedMachine,
  options: { until: number; signal: AbortSignal },
  expected: V1Taint[],
): Promise<string[]> {
  let obstacles: string[] = [];
  await watchRegistered(run, member, { ...options, pollMs: DAEMON_POLL_MS }, async (node) => {
    obstacles = isReady(node)
      ? unexpectedTaints(run, member, expected).map((taint) => `it has the taint ${taintKey(taint)}`)
      : [];
    if (isReady(node) && obstacles.length === 0 && replacesOldNode(run))
      obstacles = await unreadyDaemonSets(run, member, node);
    if (obstacles[0]) setStatus(run, member, `waiting for ${nameOf(node)}: ${obstacles[0]}`);
    return obstacles.length === 0;
  });
  return obstacles;
}

/** Checks the machine's health until it is Ready and healthy, or the time is up. */
export function awaitHealth(run: Run, member: TrackedMachine, until: number, signal: AbortSignal): Promise<boolean> {
  return watchNode(run, member, { until, signal, pollMs: HEALTH_POLL_MS }, async (node) => {
    if (!isReady(node)) return false;
    member.health = await checkHealth(run, { ...member, entry: { ...member.entry, phase: "serving" } });
    return member.health.status === "healthy";
  });
}

/** Old machines are given up only for one that passes its health check. `unknown` is no pass. */
export async function requireHealth(run: Run, member: TrackedMachine, signal: AbortSignal): Promise<void> {
  const { clock } = run;
  const startedAt = clock.now();
  const isUnknown = () => isReady(member.node) && member.health.status === "unknown";
  if (await awaitHealth(run, member, startedAt + (replacesOldNode(run) ? run.spec.health.unhealthyAfter : 0), signal))
    return;
  if (!replacesOldNode(run)) {
    member.entry.unproven = true;
    if (isUnknown()) run.log.warn(`The health of ${member.name} is ${describeHealth(member.health)}.`);
    return;
  }
  const lastChance = startedAt + LEAST_WAIT_FOR_VERDICT_MS;
  if (isUnknown() && clock.now() < lastChance && (await awaitHealth(run, member, lastChance, signal))) return;
  throw new Error(
    isReady(member.node) ? `its health is ${describeHealth(member.health)}` : describeReadiness(member.node),
  );
}

/** A DaemonSet may start on the canary and crash later, so it is asked again before each old machine goes. */
export async function requireCanaryDaemonSets(run: Run, signal: AbortSignal): Promise<void> {
  const canary = run.roster.all().find(({ fresh, busy, entry }) => fresh && !busy && entry.phase === "serving");
  if (!canary) return;
  let reasons: string[] = [];
  const options = { until: run.clock.now() + run.spec.drain.timeout, signal, pollMs: DAEMON_POLL_MS };
  await watchNode(run, canary, options, async (node) => {
    reasons = node && isReady(node) && !canary.busy ? await unreadyDaemonSets(run, canary, node) : [];
    return reasons.length === 0;
  });
  if (reasons.length > 0) throw new Error(`DaemonSets no longer run on ${canary.name}: ${abridged(reasons, 5, "; ")}`);
}
