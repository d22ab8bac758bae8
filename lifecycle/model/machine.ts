import type { V1Node, V1Taint } from "@kubernetes/client-node";
import { hasTaint, isReady, isReporting } from "../../kube/nodes.js";
import { HOSTNAME_LABEL } from "../../kube/scheduling.js";
import type { Health, MachineInfo, Notice, Placement, ProviderTraits } from "../../providers/contract.js";
import { JOINING_TAINT } from "./labels.js";
import { isCordonedByOthers, type Marks, wasAdmitted, withHiddenLabels } from "./nodeState.js";
import type { ProviderConfig } from "./providerConfig.js";

/** How long after a create a provider's list may still leave the machine out. */
export const LIST_LAG_MS = 30_000;

export type Phase = "starting" | "serving" | "deleting";
export type Action =
  "provision" | "delete" | "restart" | "upgrade" | "taint" | "patch" | "evacuate" | "takeOver" | "adopt" | "release";

/** One machine of a pool. */
export interface TrackedMachine {
  readonly name: string;
  /** Its entry in the pool's record. A change is stored by the record's next save. */
  readonly stored: MachineRecord;
  readonly observed: Observation;
  readonly activity: Activity;
  /** Whether it is only a Node that the pool takes over. Its entry is then never stored. */
  readonly isForeign?: boolean;
}

/** Stored in the pool's record. Written before the create is sent, and removed after the machine and Node are gone. */
export interface MachineRecord {
  readonly phase: Phase;
  revision: string;
  /** The id of the provider settings that made it. */
  source: string;
  requestedAt: number;
  placement?: Placement;
  /** While starting: the version asked for, and the idempotency token of the request. */
  version?: string;
  attempt?: string;
  /** While starting: whether it has had a Node. */
  registered?: boolean;
  /** Set once a list has shown it, after which its absence means that it is gone. */
  listed?: boolean;
  restartedAt?: number;
  /** From a restart until a run has seen whether it helped. */
  recovering?: boolean;
  /** As a list gave it. It tells the machine from a copy that has its tags. */
  providerId?: string;
  /** Where it differs from the machine's. It leads to local volumes if someone deletes the Node. */
  nodeName?: string;
  /** Its Node's `kubernetes.io/hostname`, where that is not the Node's name. */
  hostname?: string;
  /** The account that it is in. */
  scope?: string;
  /** Whether it was made or upgraded for a rollout that has not finished. */
  staged?: boolean;
  /** Whether it replaces a working machine of the same settings, and that has not succeeded yet. */
  renews?: boolean;
  /** Whether it joined with a fault that would have failed a canary. It `serves` if that was no reason to stop. */
  unproven?: boolean | "serves";
  /** Whether it was a Node before the pool had it. */
  adopted?: boolean;
  /** From the start of a patch until one has succeeded on it. */
  patchTried?: boolean;
  /** The upgrade in place that it was told to make, for as long as no run has seen that end. */
  upgrade?: { version: string; orderedAt: number };
  /** From an upgrade in place or a patch until it has passed its checks. */
  baseline?: Baseline;
  /** From its drain until they run again. */
  preempted?: PreemptedDaemon[];
}

/** A DaemonSet that has lost its pod on `node` to a pod that was evicted from the Node `forPodsOf`. */
export interface PreemptedDaemon {
  workload: string;
  node: string;
  forPodsOf: string;
  /** Those whose moved pods were waiting for room at the time. */
  movedWorkloads?: string[];
}

/** What a Node was like before it was changed. */
export interface Baseline {
  /** By workload or static pod, how many pods were Ready on it. */
  ready: Record<string, number>;
  /** A pod that was created in this time may replace one that the kubelet has ended. */
  replacements?: { after: number; until: number };
  /** A patch may remove a static pod on purpose. */
  isOfPatch?: boolean;
  /** Until its taints have been checked: those that it had. */
  taints?: V1Taint[];
  /** Those that a failed check found added. Any that someone adds later are not the change's doing. */
  addedTaints?: string[];
}

/** What the provider, the cluster and the health check last said. */
export interface Observation {
  /** The settings through which it is reached. */
  via: ProviderConfig;
  info?: MachineInfo;
  /** Further machines under the same name, which a fallback to another zone can leave. */
  duplicates?: MachineInfo[];
  /** Whether the latest list had it. */
  listed: boolean;
  /** Whether the list has another machine under its name, while its Node has not been silent for long. */
  mayBeCopy?: boolean;
  /** Whether only older settings reach it, as after a move to another region. */
  moved?: boolean;
  node?: V1Node;
  /** Whether its Node was deleted while this run watched. */
  nodeDeleted?: boolean;
  /** Of a Node that was taken over: whether it has pods to evict again. */
  isBackInUse?: boolean;
  health: Health;
  /** Whether a health check has seen a bad condition of its Node, and still calls it healthy. */
  overrulesConditions?: boolean;
  notice?: Notice;
}

/** What this run is doing to it. */
export interface Activity {
  action?: Action;
  /** For the progress line. */
  status?: string;
  /** Where the drain of the action under way stands. */
  drain?: "evicting" | "done" | "cancelled";
  /** What this run wants on its Node. */
  marks: Marks;
  /** The latest write to its Node. Each waits for the one before. */
  nodeWrite?: Promise<unknown>;
  /** Whether this run created it, upgraded it in place or patched it. */
  isNew?: boolean;
  /** Whether its step is waiting for a slot in `rollout.budget`. */
  awaitsSlot?: boolean;
  /** Whether it has joined since the last drain, which has its DaemonSets checked before the next. */
  isUnchecked?: boolean;
  /** Whether evicted pods have found no room on it or crash there, although it runs no others. */
  isUseless?: boolean;
  /** Whether its delete is recorded and its drain does not end, so that its place is not about to be free. */
  isHeldUp?: boolean;
  /** Whether its drain was called off so that another zone's could go first, which is tried once. */
  gaveWayToZone?: boolean;
  /** Whether this run has set out to move its pods before an interruption. */
  isEvacuated?: boolean;
  /** Whether an earlier run began to delete it, and this one keeps it for its local volume. */
  isTakenBack?: boolean;
  /** Whether only a provider's list knew of it when the run began. */
  wasUnrecorded?: boolean;
  /** The UID of a live Node that had its name before it was requested. */
  earlierNode?: string;
  /** Whether the provider has confirmed its deletion. */
  terminated?: boolean;
}

export function trackMachine(name: string, stored: MachineRecord, via: ProviderConfig): TrackedMachine {
  return { name, stored, observed: { via, listed: false, health: { status: "unknown" } }, activity: { marks: {} } };
}

/** The only place where a phase changes. `deleting` is left only if no delete has taken effect. */
export function setPhase({ stored }: TrackedMachine, phase: Phase): void {
  Object.assign(
    stored,
    { phase },
    phase === "serving" && { version: undefined, attempt: undefined, registered: undefined },
  );
}

export function infoOf(owner: string, { name, stored, observed }: TrackedMachine): MachineInfo {
  const { revision, placement, providerId } = stored;
  return observed.info ?? { name, owner, revision, placement, providerId, state: "unknown" };
}

/** What is known of a Node that someone has deleted. Its machine still has the data. */
export const deletedNode = (name: string, hostname = name): V1Node => ({
  metadata: { name, labels: { [HOSTNAME_LABEL]: hostname } },
});

/** Its Node, or what is known of the one that it had. */
export function hostOf(machine: TrackedMachine): V1Node | undefined {
  const { name, stored, observed, activity } = machine;
  const { node, listed, nodeDeleted } = observed;
  if (node) return withHiddenLabels(node);
  const mayHaveHadOne =
    stored.phase === "serving" || (listed && !isPastSaving(machine) && (!activity.isNew || nodeDeleted));
  return mayHaveHadOne ? deletedNode(stored.nodeName ?? observed.info?.nodeName ?? name, stored.hostname) : undefined;
}

/** Whether a machine that has not finished joining may have pods all the same. */
export function mayRunPods({ names }: ProviderTraits, machine: TrackedMachine, node = machine.observed.node): boolean {
  if (!node) return !!hostOf(machine);
  // A Node that has registered again, or on a host whose name is used again, gets the earlier Node's pods.
  return wasAdmitted(node) || !!names || !machine.activity.isNew || !!machine.observed.nodeDeleted;
}

/** Whether a list that leaves the machine out may just be late. */
export function mayBeUnlistedYet({ stored, observed }: TrackedMachine, now: number): boolean {
  return !observed.listed && !stored.listed && now < stored.requestedAt + LIST_LAG_MS;
}

/** A kubelet that still reports, Ready or not, overrides a provider that says its machine is gone. */
export function isGone(machine: TrackedMachine, now: number): boolean {
  const { node, listed, info } = machine.observed;
  if (isReporting(node)) return false;
  return listed ? info?.state === "deleting" : !mayBeUnlistedYet(machine, now);
}

/** A delete that was refused, or never sent, leaves a machine that someone may have put back to use. */
export function isPastSaving({ stored, observed: { listed, info } }: TrackedMachine): boolean {
  return stored.phase === "deleting" && (!listed || info?.state === "deleting");
}

export function isUnlistedButReporting({ stored, observed, activity }: TrackedMachine): boolean {
  return !observed.listed && !activity.action && stored.phase !== "deleting" && isReporting(observed.node);
}

/** A kubelet whose Node was deleted registers again as it did at first, with the taint that keeps pods off. */
export function hasRejoined({ stored, observed }: TrackedMachine): boolean {
  return stored.phase === "serving" && hasTaint(observed.node, JOINING_TAINT.key);
}

export const ADOPTED = "muster/adopted";

/** The record, the provider and the Node each say so, since any two of them can be lost or out of reach. */
export function isAdopted({ stored, observed }: TrackedMachine): boolean {
  return !!stored.adopted || !!observed.info?.adopted || hasAnnotation(observed.node, ADOPTED);
}

export function hasAnnotation(
  node: V1Node | undefined,
  key: "muster/replace" | "muster/maintenance" | typeof ADOPTED,
): boolean {
  return node?.metadata?.annotations?.[key]?.toLowerCase() === "true";
}

export const isMaintained = (node: V1Node | undefined): boolean => hasAnnotation(node, "muster/maintenance");

/** Why repair skips a machine that a person is working on. With `maintenance`, rollouts skip it too. */
export function whyHandsOff({
  node,
  info,
}: Pick<Observation, "node" | "info">): "maintenance" | "cordoned" | undefined {
  if (isMaintained(node)) return "maintenance";
  // A Node stays Ready for most of a minute after its machine has stopped.
  return (!isReady(node) || info?.state === "stopped") && isCordonedByOthers(node) ? "cordoned" : undefined;
}

export const zoneOf = ({ stored, observed }: TrackedMachine): string | undefined =>
  stored.placement?.zone ?? observed.info?.placement?.zone;
