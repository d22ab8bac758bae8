import type { V1Node } from "@kubernetes/client-node";
import type { Informer } from "../../kube/informer.js";
import type { LocalVolumes } from "../drain/localVolumes.js";
import type { Workloads } from "../drain/workloads.js";
import type { ApprovalScope } from "../join/servingCertificates.js";
import type { JoinTokens } from "../join/token.js";
import type { PoolRequest } from "../model/config.js";
import { hostOf, type TrackedMachine } from "../model/machine.js";
import type { ProviderConfig } from "../model/providerConfig.js";
import type { Template } from "../model/template.js";
import { classify, REPAIR_WINDOW_MS, type Target } from "../plan/classify.js";
import { resolveAmount, resolveLimits } from "../plan/limits.js";
import type { MachineFacts, Wanted } from "../plan/types.js";
import type { MachineSet } from "./machineSet.js";
import type { PoolRecord } from "./record.js";

const REPAIR_ROUNDS = 3;

/** A pool as the cluster and its providers show it. */
export interface PoolState {
  readonly record: PoolRecord;
  readonly template: Template;
  /** The settings for new machines. */
  readonly current: ProviderConfig;
  /** `current` comes first. */
  readonly providers: ProviderConfig[];
  /** Every Node of the cluster. */
  readonly nodes: Informer<V1Node>;
  readonly machines: MachineSet;
  readonly tokens: JoinTokens;
  /** Hosts of a fixed inventory that were unreachable or unhealthy when last seen. */
  readonly suspectHosts: Set<string>;
  /** These two are read on first use. */
  readonly workloads: () => Promise<Workloads>;
  readonly readLocalVolumes: () => Promise<LocalVolumes>;
  localVolumes?: LocalVolumes;
}

export interface Pool extends PoolRequest {
  readonly state: PoolState;
}

/** Brings `localVolumes` up to date for these machines. */
export async function learnLocalVolumes(state: PoolState, machines: TrackedMachine[]): Promise<LocalVolumes> {
  const volumes = await state.readLocalVolumes();
  await volumes.refresh(machines.flatMap((machine) => hostOf(machine) ?? []));
  return (state.localVolumes = volumes);
}

/** The names of a fixed inventory that no machine has, the suspect ones last. */
export function freeNames({ template, machines, suspectHosts }: PoolState): string[] | undefined {
  const free = template.traits.names?.filter((name) => !machines.get(name));
  return free?.sort((a, b) => Number(suspectHosts.has(a)) - Number(suspectHosts.has(b)));
}

export function staleTokens({ tokens, machines }: PoolState): string[] {
  return tokens.machines.filter((name) => machines.get(name)?.stored.phase !== "starting");
}

export function approvalScope({ config, services, state }: Pool): ApprovalScope {
  return { ...services, nodes: state.nodes, cluster: config.cluster };
}

// The rest is what the planner is given.

export function planTarget({ config, services, state }: Pool): Target {
  const { template, current, providers, localVolumes } = state;
  const localClaimsOf = (machine: TrackedMachine) => localVolumes?.claimsOn(hostOf(machine)) ?? [];
  return { config, template, current, providers, now: services.clock.now(), localClaimsOf };
}

export const factsOf = (pool: Pool, machine: TrackedMachine): MachineFacts => classify(planTarget(pool), machine);

export function allFacts(pool: Pool): MachineFacts[] {
  const target = planTarget(pool);
  return pool.state.machines.all().map((machine) => classify(target, machine));
}

/** Without `rollout`, it is what is wanted before the first step. */
export function wantedOf(
  { config: { spec, purpose }, services: { clock }, state }: Pool,
  rollout?: { canaryPassed: boolean; needsAllRoom: boolean },
): Wanted {
  const { repairs, unfinished } = state.record.data;
  const size = purpose === "delete" ? 0 : spec.size;
  const free = freeNames(state)?.length ?? Infinity;
  const maxUnhealthy = resolveAmount(spec.health.maxUnhealthy, size, Math.ceil);
  const recentRepairs = repairs.filter((at) => clock.now() - at < REPAIR_WINDOW_MS).length;
  return {
    size,
    ...resolveLimits(spec.rollout, size, state.machines.all().length + free - size),
    ...(rollout?.needsAllRoom && { unavailable: 0 }),
    holdBack: spec.rollout.holdBack,
    inPlace: spec.rollout.strategy === "inPlace",
    repair: spec.health.repair,
    maxUnhealthy,
    repairsLeft: REPAIR_ROUNDS * Math.max(1, maxUnhealthy) - recentRepairs,
    // A killed run may have grown the pool to a size that the state never learned of.
    scaleDown: purpose !== "repair" || !unfinished,
    canaryPassed: !!rollout?.canaryPassed,
    freeNames: free,
  };
}
