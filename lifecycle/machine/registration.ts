import type { V1Node } from "@kubernetes/client-node";
import { formatDuration } from "../../inputs/fields.js";
import { checkHealth, describeHealth } from "../health/check.js";
import { describeReadiness, isReady } from "../health/conditions.js";
import type { Member } from "../pool/member.js";
import { versionOf } from "../pool/observe.js";
import type { Run } from "../pool/run.js";
import { isAtVersion } from "../pool/versions.js";
import { Wakeup } from "../wakeup.js";
import { hasTaint } from "./nodeState.js";
import { markNode } from "./nodeWrites.js";

const UNINITIALIZED = "node.cloudprovider.kubernetes.io/uninitialized";
const UNREADY_TAINTS = ["not-ready", "unreachable", "network-unavailable"].map((name) => `node.kubernetes.io/${name}`);
// The node controller lifts those just after Ready. A pod evicted before that would land on an old node and move twice.
const TAINT_LAG_MS = 10_000;
const HEALTH_POLL_MS = 2000;

/** Calls `probe` after each change of the member's Node, and after `pollMs`, until it is true or the time is up. */
export async function watchNode(
  run: Run,
  member: Member,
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

/** Waits for the machine's Node, checks its version, and puts its labels and taints in place before any pod. */
export async function admitNode(run: Run, member: Member, until: number): Promise<void> {
  const { version, rollout } = run.spec;
  const registered = await watchNode(run, member, { until, signal: run.startsHalted }, (node) => !!versionOf(node));
  if (!registered) throw new Error(`no Node registered for it within ${formatDuration(rollout.joinTimeout)}`);
  const reported = versionOf(member.node) ?? "";
  if (!isAtVersion(reported, version)) throw new Error(`its kubelet is at ${reported}, but version is ${version}`);
  await markNode(run, member, {}, { declare: true });
}

/** Waits until the Node takes pods and has been Ready for `rollout.minReady`. */
export async function awaitSteady(run: Run, member: Member, until: number, signal: AbortSignal): Promise<void> {
  const { clock, spec } = run;
  const watch = (end: number, probe: (node: V1Node | undefined) => boolean) =>
    watchNode(run, member, { until: end, signal }, probe);
  for (;;) {
    if (!(await watch(until, (node) => isReady(node) && !hasTaint(node, UNINITIALIZED)))) {
      const state = isReady(member.node) ? "no cloud controller initialised it" : describeReadiness(member.node);
      throw new Error(`its Node was not ready within ${formatDuration(spec.rollout.joinTimeout)}: ${state}`);
    }
    const steadyAt = clock.now() + spec.rollout.minReady;
    await watch(
      clock.now() + TAINT_LAG_MS,
      (node) => !isReady(node) || !UNREADY_TAINTS.some((key) => hasTaint(node, key)),
    );
    if (!(await watch(steadyAt, (node) => !isReady(node)))) return;
  }
}

/** Checks the machine's health until it is Ready and not unhealthy, or the time is up. */
export function awaitHealth(run: Run, member: Member, until: number, signal: AbortSignal): Promise<boolean> {
  return watchNode(run, member, { until, signal, pollMs: HEALTH_POLL_MS }, async (node) => {
    if (!isReady(node)) return false;
    member.health = await checkHealth(run, { ...member, entry: { ...member.entry, phase: "serving" } });
    return member.health.status !== "unhealthy";
  });
}

/** Old machines are given up only for one that passes its health check. */
export async function requireHealth(run: Run, member: Member, signal: AbortSignal): Promise<void> {
  const patience = run.rolling ? run.spec.health.unhealthyAfter : 0;
  if ((await awaitHealth(run, member, run.clock.now() + patience, signal)) || !run.rolling) return;
  throw new Error(isReady(member.node) ? `it is ${describeHealth(member.health)}` : describeReadiness(member.node));
}
