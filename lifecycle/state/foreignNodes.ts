// The Nodes of a take-over. Each is tracked like a machine, so that it is drained like one, but is in no record.
import type { V1Node } from "@kubernetes/client-node";
import { nameOf } from "../../kube/kinds.js";
import { ZONE_LABEL } from "../../kube/scheduling.js";
import { drainFacts } from "../drain/verdicts.js";
import { isFinished, judgePod, toleratesCordon } from "../drain/podRules.js";
import { type TrackedMachine, trackMachine } from "../model/machine.js";
import { isTakenOver, matchesTakeOver, takerOf } from "../model/takeOver.js";
import type { MachineFacts } from "../plan/types.js";
import { factsOf, type Pool, type PoolState } from "./poolState.js";

const takesOver = ({ config }: Pick<Pool, "config">) => config.purpose === "update" && !config.rollsBack;

/** No machine's name has a slash. */
export const nameOfForeign = (node: V1Node): string => `node/${nameOf(node)}`;

export function trackForeign({ current }: PoolState, node: V1Node): TrackedMachine {
  const placement = { zone: node.metadata?.labels?.[ZONE_LABEL] };
  const stored = { revision: "", source: "", requestedAt: 0, placement, providerId: node.spec?.providerID };
  const tracked = trackMachine(nameOfForeign(node), { ...stored, phase: "serving" }, current);
  // No provider knows it, which must not make it count as gone.
  Object.assign(tracked.observed, { node, listed: true });
  return { ...tracked, isForeign: true };
}

/** Only the Nodes that are there now, which are those that a preview names, and any that a killed run left marked. */
export async function trackForeignNodes(pool: Pool): Promise<void> {
  const { spec, owner } = pool.config;
  const { nodes, machines, joinedHosts } = pool.state;
  const ofHosts = new Set([...joinedHosts.values()].map(({ nodeName }) => nodeName));
  for (const node of nodes.all()) {
    const isNamed = takesOver(pool) && matchesTakeOver(spec, node) && !ofHosts.has(nameOf(node));
    if (!(isNamed || takerOf(node) === owner) || machines.hasNode(node)) continue;
    const tracked = trackForeign(pool.state, node);
    machines.addForeign(tracked);
    if (isTakenOver(node)) tracked.observed.isBackInUse = await hasPodsToEvict(pool, node);
  }
}

// It may have been uncordoned for a while. A pod that tolerates the cordon would only come back again.
async function hasPodsToEvict({ config, services, state }: Pool, node: V1Node): Promise<boolean> {
  const workloads = await state.workloads();
  const pods = workloads.podsOn(nameOf(node)).filter((pod) => !toleratesCordon(pod) && !isFinished(pod));
  const facts = drainFacts(node, config.spec.drain, workloads, services.clock.now());
  return pods.some((pod) => judgePod(pod, facts).action !== "skip");
}

/** Whether `takeOver` still names this Node, and it is yet to be drained. */
export function awaitsTakeOver(pool: Pool, { observed: { node, isBackInUse } }: TrackedMachine): boolean {
  if (!node || !takesOver(pool) || pool.state.machines.hasNode(node)) return false;
  return matchesTakeOver(pool.config.spec, node) && (!isTakenOver(node) || !!isBackInUse);
}

export const hasOtherTaker = ({ config: { owner } }: Pool, { observed }: TrackedMachine): boolean =>
  (takerOf(observed.node) ?? owner) !== owner;

export function foreignFacts(pool: Pool): MachineFacts[] {
  return pool.state.machines
    .foreign()
    .filter((node) => node.activity.action || awaitsTakeOver(pool, node))
    .map((node) => ({ ...factsOf(pool, node), hasOtherTaker: hasOtherTaker(pool, node) }));
}

/** A mistyped label would otherwise look like a take-over that has finished. */
export function whyNothingIsTaken(pool: Pick<Pool, "config" | "state">): string | undefined {
  if (!pool.config.spec.takeOver || !takesOver(pool) || pool.state.machines.foreign().length > 0) return undefined;
  return (
    "takeOver.labels matches no Node, apart from control-plane Nodes and those of Muster's pools, so none is drained. " +
    "If the old Nodes are gone, remove takeOver."
  );
}
