import type { V1Node } from "@kubernetes/client-node";
import type { Informer } from "../../kube/informer.js";
import type { LocalVolumes } from "../drain/localVolumes.js";
import { drainObstacle } from "../drain/verdicts.js";
import type { Workloads } from "../drain/workloads.js";
import { countOutage } from "../health/outage.js";
import type { ApprovalScope } from "../join/servingCertificates.js";
import type { JoinTokens } from "../join/token.js";
import { type PoolRequest, sizeOf } from "../model/config.js";
import { hostOf, type TrackedMachine } from "../model/machine.js";
import type { ProviderConfig } from "../model/providerConfig.js";
import type { DrainSpec } from "../model/spec.js";
import type { Template } from "../model/template.js";
import { classify, REPAIR_WINDOW_MS, type Target } from "../plan/classify.js";
import { deferralOf } from "../plan/deferral.js";
import type { Adoptable, MachineFacts, Wanted } from "../plan/types.js";
import { isTargetStable } from "../plan/stableTemplate.js";
import { resolveWanted, type RolloutProgress } from "../plan/wanted.js";
import { type PoolControl, wasAborted } from "./control.js";
import type { MachineSet } from "./machineSet.js";
import type { PoolRecord } from "./record.js";
import { spreadOf } from "./spread.js";

/** A pool as the cluster and its providers show it. */
export interface PoolState {
  readonly record: PoolRecord;
  readonly control: PoolControl;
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
  /** Free hosts that have a kubelet already, so that no machine can be made on them. */
  readonly joinedHosts: Map<string, HostVerdict>;
  /** Listed machines that an unattended run leaves alone, since the cluster has no trace of them. */
  readonly forgotten: string[];
  /** These two are read on first use. */
  readonly workloads: () => Promise<Workloads>;
  readonly readLocalVolumes: () => Promise<LocalVolumes>;
  localVolumes?: LocalVolumes;
  /** Set once a plan has a machine too many, and must choose which goes. */
  podsForShrink?: Workloads;
  /** Of a pool that was autoscaled already: the size that it keeps should someone delete its control. */
  sizesIfLost?: Record<string, number>;
}

/** With a Node and no refusal, the host can be adopted. */
export interface HostVerdict extends Partial<Omit<Adoptable, "name">> {
  refusal?: string;
  /** Whether it is refused only since it could not be asked. */
  isInDoubt?: boolean;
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
export function freeNames({
  template,
  machines,
  suspectHosts,
  joinedHosts,
  forgotten,
}: PoolState): string[] | undefined {
  const free = template.traits.names?.filter(
    (name) => !machines.get(name) && !joinedHosts.has(name) && !forgotten.includes(name),
  );
  return free?.sort((a, b) => Number(suspectHosts.has(a)) - Number(suspectHosts.has(b)));
}

function adoptableHosts({ joinedHosts, machines, template }: PoolState): Adoptable[] {
  return [...joinedHosts].flatMap(([name, { nodeName, followUp, refusal }]) =>
    nodeName && !refusal && !machines.get(name) && template.traits.names?.includes(name)
      ? [{ name, nodeName, followUp }]
      : [],
  );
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
  return {
    config,
    template,
    current,
    providers,
    now: services.clock.now(),
    removals: state.control.data.removals,
    failedCanary: state.record.data.failedCanary,
    localClaimsOf,
  };
}

export const factsOf = (pool: Pool, machine: TrackedMachine): MachineFacts => classify(planTarget(pool), machine);

export function allFacts(pool: Pool): MachineFacts[] {
  const target = planTarget(pool);
  return pool.state.machines.all().map((machine) => classify(target, machine));
}

export function sizeOfPool({ config, state }: Pick<Pool, "config" | "state">): number {
  return config.purpose === "delete" ? 0 : sizeOf(config.spec, state.control.data.sizes ?? state.sizesIfLost);
}

/** Whether the last rollout failed or was aborted, so that only `pulumi up` goes on with it. */
export function awaitsUp({ record, control }: Pick<PoolState, "record" | "control">): boolean {
  return !!record.data.unfinished || wasAborted(control.data, record.data);
}

/** A plan asks about each machine many times, so the answers are kept. */
function drainObstaclesIn(
  { machines, podsForShrink }: PoolState,
  spec: DrainSpec,
  now: number,
): Wanted["drainObstacle"] {
  if (!podsForShrink) return undefined;
  const answers = new Map<string, number>();
  const nodes = machines.serving().flatMap(({ observed }) => observed.node ?? []);
  return (name) => {
    const node = machines.get(name)?.observed.node;
    if (node && !answers.has(name)) answers.set(name, drainObstacle(node, nodes, spec, podsForShrink, now));
    return answers.get(name) ?? 0;
  };
}

/** Without `rollout`, it is what is wanted before the first step. */
export function wantedOf({ config, services: { clock }, state }: Pool, rollout?: RolloutProgress): Wanted {
  const { repairs, unfinished } = state.record.data;
  const wishes = {
    paused: state.control.data.paused !== undefined,
    awaitsUp: awaitsUp(state),
    revertsFailure: () => !!state.record.data.failedCanary && isTargetStable({ config, state }),
  };
  const size = sizeOfPool({ config, state });
  return resolveWanted(config, {
    size,
    spread: spreadOf({ config, state }, size),
    deferral: deferralOf(config, wishes, clock.now()),
    awaitsChecks: rollout?.awaitsChecks,
    isTargetStable: rollout?.isTargetStable,
    machines: state.machines.all().length,
    freeNames: freeNames(state)?.length ?? Infinity,
    adoptable: adoptableHosts(state),
    recentRepairs: repairs.filter((at) => clock.now() - at < REPAIR_WINDOW_MS).length,
    countOutage: () => countOutage(state.nodes.all(), (node) => state.machines.hasNode(node)),
    wasInterrupted: !!unfinished,
    canaryPassed: !!rollout?.canaryPassed,
    needsAllRoom: !!rollout?.needsAllRoom,
    drainObstacle: drainObstaclesIn(state, config.spec.drain, clock.now()),
  });
}

/** Whether it was made or upgraded for the rollout under way. */
export const isOfTarget = (pool: Pool, machine: TrackedMachine): boolean =>
  !!machine.stored.staged && !factsOf(pool, machine).outdated;
