// Workloads for the drain tests.
const { defineKind, Pods } = require("../../dist/kube/kinds");
const { BUSYBOX_IMAGE } = require("../../dist/providers/local/cluster/image");
const { eventually } = require("../support/eventually");
const { isReady } = require("../support/workload");

const containers = [{ name: "main", image: BUSYBOX_IMAGE, command: ["sleep", "100000"] }];

function untilReady({ api, namespace }, name, count) {
  return eventually(`${count} pods of ${name} are Ready`, async () => {
    const { items } = await api.list(Pods, { namespace, labelSelector: `app=${name}` });
    const ready = items.filter((pod) => isReady(pod) && !pod.metadata.deletionTimestamp);
    return ready.length === count && ready;
  });
}

/** A Deployment, StatefulSet or DaemonSet. Resolves to its pods once `ready` of them are. */
async function addWorkload(scope, kind, name, { replicas = 1, ready = replicas, spec, podSpec, annotations } = {}) {
  const labels = { app: name };
  const template = {
    metadata: { labels, annotations },
    spec: { containers, terminationGracePeriodSeconds: 1, ...podSpec },
  };
  await scope.api.create(defineKind("apps/v1", kind), {
    metadata: { name, namespace: scope.namespace },
    spec: { ...(kind !== "DaemonSet" && { replicas }), selector: { matchLabels: labels }, template, ...spec },
  });
  return untilReady(scope, name, ready);
}

/** A pod with no controller. */
async function addPod(scope, name, nodeName, { metadata, spec } = {}) {
  await scope.api.create(Pods, {
    metadata: { name, namespace: scope.namespace, labels: { app: name }, ...metadata },
    spec: { containers, nodeName, ...spec },
  });
  return (await untilReady(scope, name, 1))[0];
}

async function addBudget({ api, namespace }, name, app, spec) {
  const kind = defineKind("policy/v1", "PodDisruptionBudget");
  await api.create(kind, { metadata: { name, namespace }, spec: { selector: { matchLabels: { app } }, ...spec } });
  await eventually(
    `${name} has a status`,
    async () => (await api.get(kind, { name, namespace })).status?.observedGeneration,
  );
}

/** Resolves to an object whose `least` is the fewest Ready pods that the app has had since, and `pods` all its UIDs. */
async function watchReady(world, app) {
  const seen = { least: Infinity, pods: new Set() };
  const count = (pods) => pods.all().filter((pod) => isReady(pod) && !pod.metadata.deletionTimestamp).length;
  const pods = await world.watch(Pods, (pod) => pod && seen.pods.add(pod.metadata.uid), {
    namespace: world.namespace,
    labelSelector: `app=${app}`,
  });
  const note = () => (seen.least = Math.min(seen.least, count(pods)));
  pods.subscribe(note);
  note();
  return seen;
}

/** A pod spec that asks for this much CPU. A Node has 4, and a small one half of one. */
const needing = (cpu) => ({ containers: [{ ...containers[0], resources: { requests: { cpu } } }] });

module.exports = { addBudget, addPod, addWorkload, needing, untilReady, watchReady };
