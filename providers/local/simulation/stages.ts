// What kwok does to the Nodes and pods that it manages.

export interface PodDelays {
  podStart: number;
  podStop: number;
}

/** A Node with this annotation turns Ready at the time it holds, and any other at once. */
export const READY_AT = "muster/ready-at";

const READY = '.status.conditions.[] | select(.type == "Ready") | .status';
const notDeleted = { key: ".metadata.deletionTimestamp", operator: "DoesNotExist" };
const phaseIs = (phase: string) => ({ key: ".status.phase", operator: "In", values: [phase] });

const NODE_READY = `phase: Running
conditions:
{{ range NodeConditions }}
- { type: {{ Quote .type }}, status: {{ Quote .status }}, reason: {{ Quote .reason }}, message: simulated,
    lastHeartbeatTime: {{ Quote Now }}, lastTransitionTime: {{ Quote Now }} }
{{ end }}
{{ if not .status.allocatable }}
allocatable: { cpu: "32", memory: 256Gi, pods: "110" }
capacity: { cpu: "32", memory: 256Gi, pods: "110" }
{{ end }}`;

const NODE_HEARTBEAT = `conditions:
- { type: Ready, lastHeartbeatTime: {{ Quote Now }} }`;

const conditions = (status: string, types: string[]) =>
  types.map((type) => `- { type: ${type}, status: "${status}", lastTransitionTime: {{ Quote Now }} }`).join("\n");

const containers = (list: string, ready: boolean, state: string) => `{{ range .spec.${list} }}
- { name: {{ Quote .name }}, image: {{ Quote .image }}, ready: ${ready}, restartCount: 0, state: { ${state} } }
{{ end }}`;

const RUNNING = "running: { startedAt: {{ Quote Now }} }";
const COMPLETED = "terminated: { exitCode: 0, reason: Completed, finishedAt: {{ Quote Now }} }";

const POD_READY = `phase: Running
startTime: {{ Quote Now }}
{{ with PodIPsWith .spec.nodeName false .metadata.uid .metadata.name .metadata.namespace }}
podIP: {{ index . 0 | Quote }}
{{ end }}
conditions:
${conditions("True", ["Initialized", "ContainersReady", "Ready"])}
initContainerStatuses:
${containers("initContainers", true, COMPLETED)}
containerStatuses:
${containers("containers", true, RUNNING)}`;

const POD_COMPLETE = `phase: Succeeded
conditions:
${conditions("False", ["ContainersReady", "Ready"])}
containerStatuses:
${containers("containers", false, COMPLETED)}`;

function stage(name: string, kind: string, matchExpressions: object[], delay: object, next: object) {
  return {
    apiVersion: "kwok.x-k8s.io/v1alpha1",
    kind: "Stage",
    metadata: { name },
    spec: { resourceRef: { apiGroup: "v1", kind }, selector: { matchExpressions }, delay, next },
  };
}

const after = (durationMilliseconds: number) => ({ durationMilliseconds });

/** A Node or pod that someone marks as not Ready stays so, which is how a failure is simulated. */
export function stages({ podStart, podStop }: PodDelays, heartbeatMs: number): object[] {
  // kwok counts a delay from an object's last change, so a Node that is labelled while it boots needs a fixed time.
  const atBoot = { ...after(0), durationFrom: { expressionFrom: `.metadata.annotations["${READY_AT}"]` } };
  const unheardOf = { key: READY, operator: "NotIn", values: ["True", "False"] };
  const ready = { key: READY, operator: "In", values: ["True"] };
  const ofJob = { key: ".metadata.ownerReferences.[].kind", operator: "In", values: ["Job"] };
  return [
    stage("node-ready", "Node", [unheardOf], atBoot, { statusTemplate: NODE_READY }),
    stage("node-heartbeat", "Node", [ready], after(heartbeatMs), { statusTemplate: NODE_HEARTBEAT }),
    stage("pod-ready", "Pod", [notDeleted, phaseIs("Pending")], after(podStart), { statusTemplate: POD_READY }),
    stage("pod-complete", "Pod", [notDeleted, phaseIs("Running"), ofJob], after(0), { statusTemplate: POD_COMPLETE }),
    stage("pod-stop", "Pod", [{ ...notDeleted, operator: "Exists" }], after(podStop), { delete: true }),
  ];
}
