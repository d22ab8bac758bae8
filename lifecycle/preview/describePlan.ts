import { abridged, plural } from "../../support/log.js";
import type { HarmKind, Harms, PlannedStep, PoolPlan } from "./poolPlan.js";

const MOST_MACHINES_LISTED = 20;
const MOST_PODS_NAMED = 10;
const MOST_CLAIMS_NAMED = 50;

/** For the actions whose name is not the verb. */
const VERBS: Record<string, string> = { provision: "wait for", taint: "drain and taint", takeOver: "take over" };

const HARMS: Record<Exclude<HarmKind, "blockedDrain">, string> = {
  localVolume: "The local volumes of these claims are lost",
  emptyDir: "These pods lose their emptyDir data",
  hostPath: "These pods leave their hostPath data behind",
  singleReplica: "These pods are a single replica, so their workload is down until the new pod is Ready",
  job: "These pods of running Jobs or workflows are interrupted, which counts against a backoffLimit",
  pinned: "These pods select a Node that is deleted, so they stay Pending",
  notDrained:
    "These pods may go down with their machine, since they have muster/drain=skip, or tolerate the cordon and can return",
  unfollowed:
    "Muster cannot read how many replicas the operator of these pods wants, so it waits only briefly for their replacements",
  noNode: "These pods will fit nowhere, since no Node is left that their selectors and tolerations allow",
  noRoom: "These pods will fit nowhere, since the Nodes that they may use have too little room for their requests",
  awaitsRoom: "These pods have no room until their Node, or its replacement, is in service again",
  daemonLeftOut: "These DaemonSet pods select a label that was set with kubectl, which the new Nodes will lack",
  daemonInDoubt:
    "These DaemonSet pods select a label that another tool has set, so the new Nodes get them only if it labels those too",
  loadBalancer:
    "The load balancers of these Services may send requests to a deleted machine, since drain.loadBalancerDelay is 0",
  reset: "These pods may still be running on a NotReady Node, whose machine is restarted or reset with no drain",
  unschedulable: "These pods keep running, but with the new labels and taints no Node would take them again",
  notInState:
    "The first pulumi up of this pool has not ended. If it was killed, run it again before a destroy, which would leave these machines running",
  unknownAccount:
    "No account is stored for these machines and no kubelet of theirs posts status, so a delete with credentials for another account can leave them running",
  daemonStopped:
    "These DaemonSet pods are deleted, since their Node loses a label that they select, or gets a taint that they do not tolerate",
};

export interface ExplainedStep extends PlannedStep {
  reason: string;
}

export const withoutReason = ({ machine, action, cause, fields, pods, deferred }: ExplainedStep): PlannedStep => ({
  ...{ machine, action, cause, fields, pods, deferred },
});

const plainVerb = ({ action, cause }: PlannedStep) =>
  cause === "unfinishedRestart" ? "wait for" : (VERBS[action] ?? action);
const verbOf = (step: PlannedStep) => `${step.deferred ? "later, " : ""}${plainVerb(step)}`;

/** A heading with the totals, and the details under it. Nothing if there are no details. */
export function underHeading({ pool, steps, create }: PoolPlan, details: string[]): string[] {
  if (details.length === 0) return [];
  const byVerb = Map.groupBy(steps, (step) => `${plainVerb(step)}${step.deferred ? " later" : ""}`);
  const pods = steps.flatMap((step) => step.pods).length;
  const totals = [
    ...(create > 0 ? [`${create} to create`] : []),
    ...[...byVerb].map(([verb, group]) => `${group.length} to ${verb}`),
    ...(pods > 0 ? [`${plural(pods, "pod")} to move`] : []),
  ];
  return [
    `Plan for pool ${pool}:${totals.map((total) => ` ${total}`).join(",")}`,
    ...details.map((line) => `  ${line}`),
  ];
}

export function describeSteps(steps: ExplainedStep[], create: number): string[] {
  return [
    ...(steps.length <= MOST_MACHINES_LISTED ? steps.flatMap(listStep) : summariseSteps(steps)),
    ...(create > 0 ? [`create ${plural(create, "machine")}`] : []),
  ];
}

function reasonOf({ reason, fields }: ExplainedStep): string {
  return fields.length > 0 ? `${reason} (changed: ${abridged(fields)})` : reason;
}

function listStep(step: ExplainedStep): string[] {
  const { machine, pods } = step;
  const moves = pods.length > 0 ? [`  moves ${plural(pods.length, "pod")}: ${abridged(pods)}`] : [];
  return [`${verbOf(step)} ${machine}: ${reasonOf(step)}`, ...moves];
}

function summariseSteps(steps: ExplainedStep[]): string[] {
  // How long each has been unhealthy would make a group of every machine.
  const groups = Map.groupBy(steps, (step) => `${verbOf(step)}\n${reasonOf(step).replace(/ for \w+$/, "")}`);
  return [...groups].map(([key, group]) => {
    const names = group.map(({ machine }) => machine);
    // Nodes that the pool did not make are each named, since a label may match more than was meant.
    const most = group.some(({ action }) => ["takeOver", "adopt", "release"].includes(action)) ? Infinity : 3;
    const pods = plural(group.flatMap((step) => step.pods).length, "pod");
    return `${key.replace("\n", ` ${plural(names.length, "machine")} (${abridged(names, most)}): `)}; moves ${pods}`;
  });
}

/** A sentence for each kind of harm. `blockers` has the reason for each pod under `blockedDrain`. */
export function describeHarms(harms: Harms, blockers: string[]): string[] {
  const sentences = Object.entries(HARMS).flatMap(([kind, sentence]) => {
    const names = harms[kind as HarmKind];
    const most = kind === "localVolume" ? MOST_CLAIMS_NAMED : MOST_PODS_NAMED;
    return names ? [`${sentence}: ${abridged(names, most)}.`] : [];
  });
  const waits = `A drain would wait on:\n  ${abridged(blockers, MOST_PODS_NAMED, "\n  ")}`;
  return [...(blockers.length > 0 ? [waits] : []), ...sentences];
}
