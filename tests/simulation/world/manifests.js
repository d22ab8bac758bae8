// The objects of an app, as Kubernetes' controllers write them.
const { DEDICATED, HOSTNAME } = require("./objects.js");

const tolerate = (name, effect, more) => ({ key: `node.kubernetes.io/${name}`, operator: "Exists", effect, ...more });
const DEFAULT_TOLERATIONS = ["not-ready", "unreachable"].map((name) =>
  tolerate(name, "NoExecute", { tolerationSeconds: 300 }),
);
const DAEMON_TOLERATIONS = [
  ...["not-ready", "unreachable"].map((name) => tolerate(name, "NoExecute")),
  ...["disk-pressure", "unschedulable"].map((name) => tolerate(name, "NoSchedule")),
];
const TOLERATIONS = { all: [{ operator: "Exists" }], dedicated: [{ key: DEDICATED, operator: "Exists" }], none: [] };
const HASHES = ["5d4f8b7c9", "7b6c9d5f4"];

const referenceTo = ({ apiVersion, kind, metadata: { name, uid } }) => [
  { apiVersion, kind, name, uid, controller: true, blockOwnerDeletion: true },
];

/** A pod that can run on one Node only asks for no CPU, so that no other pod can take its place there. */
function podSpecOf({ name, kind, tolerates, pinnedTo, unplaceable, volume, apartBy, spreadBy }) {
  const isDaemon = kind === "DaemonSet";
  const cpu = isDaemon || pinnedTo || volume === "local" ? "0m" : "1000m";
  const added = isDaemon ? DAEMON_TOLERATIONS : tolerates === "all" ? [] : DEFAULT_TOLERATIONS;
  const labelSelector = { matchLabels: { app: name } };
  const apart = { requiredDuringSchedulingIgnoredDuringExecution: [{ topologyKey: apartBy, labelSelector }] };
  const spread = { topologyKey: spreadBy, labelSelector, maxSkew: 1, whenUnsatisfiable: "DoNotSchedule" };
  return {
    ...(apartBy && { affinity: { podAntiAffinity: apart } }),
    ...(spreadBy && { topologySpreadConstraints: [spread] }),
    containers: [
      { name: "main", image: "app", resources: { requests: { cpu } }, readinessProbe: { tcpSocket: { port: 80 } } },
    ],
    restartPolicy: kind === "Job" ? "OnFailure" : "Always",
    terminationGracePeriodSeconds: 30,
    tolerations: [...TOLERATIONS[tolerates], ...added],
    nodeSelector: pinnedTo ? { [HOSTNAME]: pinnedTo } : unplaceable ? { "example.com/gpu": "yes" } : undefined,
  };
}

/** Writes the app's controllers, and returns those that own its pods. */
function putControllers(cluster, app) {
  const { name, namespace, kind, apiVersion, replicas, podSpec, revisions, ordered, strategy } = app;
  const labels = { app: name };
  const common = { selector: { matchLabels: labels }, template: { metadata: { labels }, spec: podSpec } };
  const spec = {
    Deployment: { replicas, strategy, paused: revisions > 1 },
    StatefulSet: { replicas, podManagementPolicy: ordered ? "OrderedReady" : "Parallel" },
    Job: { parallelism: replicas, completions: replicas },
  }[kind];
  // Another API group's kind of the same name is another resource.
  const store = cluster.store(/^(apps|batch)\//.test(apiVersion) ? kind : `${kind}.${apiVersion}`);
  const top = store.put({
    apiVersion,
    kind,
    metadata: { name, namespace, labels },
    spec: { ...common, ...spec },
    status: {},
  });
  if (kind !== "Deployment") return [top];
  return HASHES.slice(0, revisions).map((hash, index) =>
    cluster.store("ReplicaSet").put({
      apiVersion,
      kind: "ReplicaSet",
      metadata: {
        ...{ name: `${name}-${hash}`, namespace, ownerReferences: referenceTo(top) },
        labels: { ...labels, "pod-template-hash": hash },
      },
      spec: { ...common, replicas: Math.ceil((replicas - index) / revisions) },
      status: {},
    }),
  );
}

/** `key` is the replica's number, or for a DaemonSet the name of its Node. */
function podOf(app, key, serial) {
  const { kind, namespace, annotations, volume } = app;
  const owner = app.owners[kind === "Deployment" ? key % app.owners.length : 0];
  const generateName = `${owner.metadata.name}-`;
  const name = generateName + (kind === "StatefulSet" ? key : `p${serial}`);
  const labels = {
    ...owner.metadata.labels,
    ...(kind === "StatefulSet" && { "statefulset.kubernetes.io/pod-name": name }),
    ...(kind === "Job" && { "batch.kubernetes.io/job-name": app.name }),
  };
  const spec = { ...app.podSpec };
  if (kind === "DaemonSet") {
    const nodeSelectorTerms = [{ matchFields: [{ key: "metadata.name", operator: "In", values: [key] }] }];
    spec.affinity = { nodeAffinity: { requiredDuringSchedulingIgnoredDuringExecution: { nodeSelectorTerms } } };
  }
  if (volume === "ephemeral") spec.volumes = [{ name: "data", ephemeral: { volumeClaimTemplate: { spec: {} } } }];
  else if (volume) spec.volumes = [{ name: "data", persistentVolumeClaim: { claimName: `data-${name}` } }];
  const metadata = { name, generateName, namespace, labels, annotations, ownerReferences: referenceTo(owner) };
  return { metadata, spec, status: { phase: "Pending" } };
}

module.exports = { podOf, podSpecOf, putControllers, referenceTo };
