import type { V1Container, V1ContainerStatus, V1Pod, V1PodSpec, V1PodStatus } from "@kubernetes/client-node";
import { keyOf, timeOf } from "../../kube/kinds.js";
import { requiredAffinity } from "../../kube/scheduling.js";
import {
  DO_NOT_DISRUPT,
  hasFailed,
  isActive,
  isDaemon,
  isFinished,
  controllerOf,
  isPodReady,
  MIRROR,
  runsToCompletion,
} from "./podRules.js";
import { earliestStart, latestStart } from "./restartTimes.js";

// A container without a readiness probe is Ready between its crashes.
const STEADY_AFTER_RESTART_MS = 30_000;
const CRASH_LOOP_RESTARTS = 3;
export const FALTERING_MS = 60_000;
const LONGEST_QUOTE = 400;

function restartedLately(pod: V1Pod, restarts: number, now: number, startOf: typeof latestStart): boolean {
  return (pod.status?.containerStatuses ?? []).some(
    (container) => container.restartCount >= restarts && now - startOf(container) < STEADY_AFTER_RESTART_MS,
  );
}

/** Ready, and not between two crashes. */
export const isServing = (pod: V1Pod, now: number): boolean =>
  isPodReady(pod) && !restartedLately(pod, CRASH_LOOP_RESTARTS, now, earliestStart);

/** For a new pod, whose first restart may be the start of a crash loop. */
export const hasStarted = (pod: V1Pod, now: number): boolean =>
  isFinished(pod)
    ? !hasFailed(pod)
    : (isPodReady(pod) && !restartedLately(pod, 1, now, latestStart)) || hasDoneItsWork(pod, now);

/** Restarts add up over a pod's life, so they tell of a crash loop only if it has not been Ready since the last. */
export function hasStoppedContainer(pod: V1Pod): boolean {
  const isBetweenCrashes = (container: V1ContainerStatus) =>
    container.restartCount >= CRASH_LOOP_RESTARTS && (downSince(pod) ?? 0) <= earliestStart(container);
  return pod.status?.containerStatuses?.some((each) => !each.state?.running || isBetweenCrashes(each)) ?? false;
}

const isCompleted = ({ state }: V1ContainerStatus) => state?.terminated?.exitCode === 0;

/** A proxy container can keep a Job's pod running, and never Ready again, after the others have exited with 0. */
function hasDoneItsWork(pod: V1Pod, now: number): boolean {
  // The one that has exited may be a helper, beside a main container that is about to crash.
  if (!runsToCompletion(pod) || hasRestarted(pod) || restartedLately(pod, 0, now, earliestStart)) return false;
  const stopped = pod.status?.containerStatuses?.filter(({ state }) => !state?.running) ?? [];
  return stopped.length > 0 && stopped.every(isCompleted);
}

const START_ERRORS = /ImagePull|InvalidImageName|CreateContainer.*Error/;

/** Whether a container cannot even be created, as for a mistyped image. */
export const cannotStart = ({ status }: V1Pod): boolean =>
  status?.containerStatuses?.some(({ state }) => START_ERRORS.test(state?.waiting?.reason ?? "")) ?? false;

const areProbed = (containers: V1Container[] = []) =>
  containers.some(({ readinessProbe, startupProbe }) => readinessProbe ?? startupProbe);

export const hasProbe = (pod: V1Pod): boolean => areProbed(pod.spec?.containers);

/** Of the init containers, only one that keeps running may have a probe. */
export const hasProbedSidecar = (pod: V1Pod): boolean => areProbed(pod.spec?.initContainers);

const refusalOf = (status: V1PodStatus | undefined) =>
  status?.conditions?.find(({ type, status }) => type === "PodScheduled" && status === "False");

export const isUnschedulable = (pod: V1Pod): boolean => !pod.spec?.nodeName && refusalOf(pod.status) !== undefined;

const AWAITS_CLAIM =
  /ephemeral volume controller|unbound immediate|is being deleted|was not created for pod|resourceclaim/i;

/** Whether it waits only for a gate, a claim, the end of the pods that it preempts, or the retry of a failed bind. */
export function isPutOff({ status }: V1Pod): boolean {
  const { reason, message = "" } = refusalOf(status) ?? {};
  return (
    reason === "SchedulingGated" ||
    reason === "SchedulerError" ||
    AWAITS_CLAIM.test(message) ||
    !!status?.nominatedNodeName
  );
}

const FOR_OTHER_PODS = /affinity rules|topology spread|ReadWriteOncePod/;

/** Whether the scheduler refuses it for reasons that do not depend on where its workload's other pods run. */
export const isRefusedAlone = (pod: V1Pod): boolean => {
  const { reason, message = "" } = refusalOf(pod.status) ?? {};
  return isUnschedulable(pod) && reason === "Unschedulable" && !isPutOff(pod) && !FOR_OTHER_PODS.test(message);
};

const readinessOf = (status: V1PodStatus | undefined) => status?.conditions?.find(({ type }) => type === "Ready");

/** Its containers are Ready, but something else, such as a load balancer's controller, has not let it pass. */
const closedGateOf = (status: V1PodStatus | undefined) =>
  status?.conditions?.find(({ type, reason }) => type === "Ready" && reason === "ReadinessGatesNotReady");

const CONTAINERS_READY = { type: "ContainersReady", status: "True" };

/** The node controller clears a pod's Ready condition, and leaves its containers as last reported. */
export const wasMarkedUnready = (pod: V1Pod): boolean => !!pod.status?.conditions?.includes(CONTAINERS_READY);

const CONTAINER_RUNS = { type: "ContainerRuns", status: "True" };

/** For a pod that is not Ready. */
export const hasRunningContainer = (pod: V1Pod): boolean => !!pod.status?.conditions?.includes(CONTAINER_RUNS);

const readinessChangedAt = (pod: V1Pod) => timeOf(readinessOf(pod.status)?.lastTransitionTime);
const downSince = (pod: V1Pod) => (isPodReady(pod) ? undefined : readinessChangedAt(pod));

/** When a DaemonSet's pod turned Ready, by its kubelet's clock. */
export const reportedReadyAt = (pod: V1Pod): number => (isPodReady(pod) ? (readinessChangedAt(pod) ?? 0) : 0);

/** Whether it has a Node and will hardly start there: it keeps crashing, cannot be created, or has long been down. */
export function isStuck(pod: V1Pod, now: number, patienceMs: number): boolean {
  if (!pod.spec?.nodeName || !isActive(pod) || isPodReady(pod)) return false;
  const downMs = now - (downSince(pod) ?? now);
  const keepsCrashing =
    hasStoppedContainer(pod) && (restartsOften(pod) || (hasRestarted(pod) && downMs >= FALTERING_MS));
  return keepsCrashing || cannotStart(pod) || downMs >= patienceMs;
}

const preemptionOf = (status: V1PodStatus | undefined) =>
  status?.conditions?.find(
    ({ type, status, reason }) =>
      type === "DisruptionTarget" && status === "True" && reason === "PreemptionByScheduler",
  );

export const isPreempted = (pod: V1Pod): boolean => preemptionOf(pod.status) !== undefined;

/** The topology keys of the spread constraints for which the scheduler refuses this pod. */
export function blockingTopologyKeys(pod: V1Pod): string[] {
  const isBlocked = isUnschedulable(pod) && refusalOf(pod.status)?.message?.includes("topology spread constraints");
  return isBlocked ? strictTopologyKeys(pod) : [];
}

export function strictTopologyKeys(pod: V1Pod): string[] {
  const strict = pod.spec?.topologySpreadConstraints?.filter(
    ({ whenUnsatisfiable }) => whenUnsatisfiable === "DoNotSchedule",
  );
  return strict?.map(({ topologyKey }) => topologyKey) ?? [];
}

export function whyUnscheduled({ status }: V1Pod): string {
  const refusal = refusalOf(status);
  return refusal?.message ?? refusal?.reason ?? "it is not scheduled yet";
}

/** Why a pod is not Ready, in the scheduler's or the kubelet's own words. */
export function describeUnready(pod: V1Pod): string {
  const { nodeName } = pod.spec ?? {};
  if (!nodeName) return `pod ${keyOf(pod)} is Pending: ${whyUnscheduled(pod)}`;
  const { containerStatuses = [], message, phase } = pod.status ?? {};
  if (hasFailed(pod) && message) return `pod ${keyOf(pod)} has failed on ${nodeName}: ${message}`;
  const cause = closedGateOf(pod.status)?.message ?? (containerStatuses.map(describeContainer).join("; ") || message);
  const orMarked = wasMarkedUnready(pod) ? ", or its Node has gone down" : "";
  const probing =
    phase === "Running" && hasProbe(pod) ? "its readiness probe does not pass" : `its phase is ${phase ?? "unknown"}`;
  return `pod ${keyOf(pod)} is not Ready on ${nodeName}: ${cause ?? probing + orMarked}`;
}

function describeContainer({ name, state, lastState, restartCount }: V1ContainerStatus): string {
  const exit = state?.terminated ?? lastState?.terminated;
  const facts = [
    state?.waiting?.reason,
    state?.waiting?.message,
    exit && `${exit.reason ?? "exited"} with exit code ${exit.exitCode}`,
    restartCount > 0 && `restart count ${restartCount}`,
  ];
  return `container ${name}: ${facts.filter(Boolean).join(", ")}`;
}

/** How many pods have a Node, and how many of those crash there. */
export interface Placed {
  all: number;
  crashing: number;
}

export function countPlaced(pods: V1Pod[]): Placed {
  const placed = pods.filter((pod) => pod.spec?.nodeName && isActive(pod));
  return { all: placed.length, crashing: placed.filter((pod) => !isPodReady(pod) && hasRestarted(pod)).length };
}

/** Only the fields that a drain reads, since a large cluster's pods would not fit in memory whole. */
export function trimPod(pod: V1Pod): V1Pod {
  const { name, namespace, uid, resourceVersion, labels, creationTimestamp, deletionTimestamp } = pod.metadata ?? {};
  const annotations = Object.entries(pod.metadata?.annotations ?? {}).filter(
    ([key]) => key.startsWith("muster/") || key === MIRROR || key === DO_NOT_DISRUPT,
  );
  return {
    metadata: {
      ...{ name, namespace, uid, resourceVersion, labels, creationTimestamp, deletionTimestamp },
      annotations: annotations.length > 0 ? Object.fromEntries(annotations) : undefined,
      ownerReferences: pod.metadata?.ownerReferences,
    },
    spec: trimSpec(pod),
    status: trimStatus(pod),
  };
}

const READY = { type: "Ready", status: "True" };
const PROBED = [{ name: "", readinessProbe: {} }];

function trimSpec(pod: V1Pod): V1PodSpec {
  const { nodeName, terminationGracePeriodSeconds, tolerations, volumes, nodeSelector, affinity } = pod.spec ?? {};
  const containers = hasProbe(pod) ? PROBED : [];
  const kept = volumes?.filter(
    (volume) => volume.emptyDir ?? volume.hostPath ?? volume.persistentVolumeClaim ?? volume.ephemeral,
  );
  const spec = { containers, nodeName, nodeSelector, terminationGracePeriodSeconds, volumes: kept };
  if (isDaemon(pod)) return nodeName ? spec : { ...spec, affinity };
  // This drops the two that every pod gets, and any other that runs out.
  const lasting = tolerations?.filter(({ tolerationSeconds }) => tolerationSeconds === undefined);
  const required = requiredAffinity(pod.spec);
  const { priority, restartPolicy, topologySpreadConstraints } = pod.spec ?? {};
  return {
    ...{ ...spec, tolerations: lasting, priority, restartPolicy },
    ...(hasProbedSidecar(pod) && { initContainers: PROBED }),
    ...(required && { affinity: { nodeAffinity: { requiredDuringSchedulingIgnoredDuringExecution: required } } }),
    ...((!nodeName || controllerOf(pod)?.kind === "StatefulSet") && { topologySpreadConstraints }),
  };
}

function trimStatus(pod: V1Pod): V1PodStatus {
  const { status } = pod;
  const ready = isDaemon(pod) ? readinessOf(status) : READY;
  const failing = (container: V1ContainerStatus) => container.state?.waiting ?? container.state?.terminated?.exitCode;
  const areReady = (containers?: V1ContainerStatus[]) => containers?.every(({ ready }) => ready);
  const isMarked =
    status?.phase === "Running" && areReady(status.containerStatuses) && areReady(status.initContainerStatuses ?? []);
  const unready = refusalOf(status) ?? closedGateOf(status) ?? (isMarked ? CONTAINERS_READY : undefined);
  const { lastTransitionTime } = readinessOf(status) ?? {};
  const down = lastTransitionTime && { type: "Ready", status: "False", lastTransitionTime };
  const containers = [...(status?.initContainerStatuses ?? []), ...(status?.containerStatuses ?? [])];
  const runs = containers.some(({ state }) => state?.running) && CONTAINER_RUNS;
  const isPartlyDone =
    status?.phase === "Running" && runsToCompletion(pod) && !!status.containerStatuses?.some(isCompleted);
  const troubled = [
    // A sidecar is an init container that keeps running.
    ...(status?.initContainerStatuses ?? []).filter(
      (init) => failing(init) || (init.state?.running && init.restartCount > 0),
    ),
    ...(status?.containerStatuses ?? []).filter(
      (container) => failing(container) || container.restartCount > 0 || isPartlyDone,
    ),
  ];
  return {
    phase: status?.phase,
    nominatedNodeName: status?.nominatedNodeName,
    message: status?.message?.slice(0, LONGEST_QUOTE),
    conditions: [...(isPodReady(pod) ? [ready] : [unready, down, runs]), preemptionOf(status)].filter(
      (condition) => !!condition,
    ),
    containerStatuses: troubled.length > 0 ? troubled.map(trimContainer) : undefined,
  };
}

// A termination message is left out, since it is the program's own output and may hold a secret.
function trimContainer({ name, ready, restartCount, state, lastState }: V1ContainerStatus): V1ContainerStatus {
  const exit = state?.terminated ?? lastState?.terminated;
  const waiting = state?.waiting && {
    reason: state.waiting.reason,
    message: state.waiting.message?.slice(0, LONGEST_QUOTE),
  };
  const terminated = exit && { exitCode: exit.exitCode, reason: exit.reason };
  return {
    ...{ name, ready, restartCount, image: "", imageID: "" },
    state: { running: state?.running, waiting, terminated: state?.terminated && terminated },
    lastState: terminated && { terminated },
  };
}

export const restartsOften = ({ status }: V1Pod): boolean =>
  status?.containerStatuses?.some(({ restartCount }) => restartCount >= CRASH_LOOP_RESTARTS) ?? false;

export const hasRestarted = ({ status }: V1Pod): boolean =>
  status?.containerStatuses?.some(({ restartCount }) => restartCount > 0) ?? false;
