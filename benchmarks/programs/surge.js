// The script that people write: add a node, drain an old one, delete it, in as many lanes as the surge allows.
// It watches rather than sleeps, and steers pods away from the old nodes, so only the drain sets its pace.
const { setTimeout: delay } = require("node:timers/promises");
const { connect } = require("../../dist/kube/api");
const { Informer } = require("../../dist/kube/informer");
const { Nodes, Pods, refOf } = require("../../dist/kube/kinds");
const { loadKubeconfig } = require("../../dist/kube/kubeconfig");
const { ignoring } = require("../../dist/kube/transport");
const { kubectl } = require("../account");
const { beginMachine } = require("../contenders/script");
const { NEW_VERSION } = require("../works");

const FLOOR_INTERVAL_MS = 25;

const { work, names, drain, kubeconfigPath, cluster } = JSON.parse(process.argv[2]);
const { signal } = new AbortController();
const api = connect(loadKubeconfig({ kubeconfig: kubeconfigPath }), { signal });

const DRAINS = {
  kubectl: (name) => kubectl(kubeconfigPath, "drain", name, "--ignore-daemonsets", "--delete-emptydir-data"),
  async floor(name, pods) {
    await api.patch(Nodes, { name }, { spec: { unschedulable: true } });
    for (let left; (left = pods.indexed(name)).length > 0; await delay(FLOOR_INTERVAL_MS)) {
      // Pods under one PDB get the same answer, and asking for each would slow the API server down.
      const running = left.filter((pod) => !pod.metadata.deletionTimestamp);
      const oneOfEach = new Map(running.map((pod) => [pod.metadata.labels.app, pod])).values();
      await Promise.all([...oneOfEach].map((pod) => api.evict(refOf(pod), {}).catch(ignoring(404, 409, 429))));
    }
  },
};

// The API server taints each new Node, and Kubernetes lifts that only after it has reported Ready.
const takesPods = (node) => node?.status.conditions?.some(({ type }) => type === "Ready") && !node.spec.taints?.length;

async function main() {
  const taints = [{ key: "outdated", effect: "PreferNoSchedule" }];
  const [nodes, pods] = await Promise.all([
    new Informer(api, Nodes).start(),
    drain === "floor" && new Informer(api, Pods, { index: (pod) => pod.spec.nodeName }).start(),
    ...names.map((name) => api.patch(Nodes, { name }, { spec: { taints } })),
  ]);
  const lane = async () => {
    for (let name; (name = names.shift());) {
      const successor = name.replace("old", "new");
      await beginMachine(cluster, work.delays, successor, NEW_VERSION, signal);
      await nodes.until(() => takesPods(nodes.get(successor)), signal);
      await DRAINS[drain](name, pods);
      await api.delete(Nodes, { name });
    }
  };
  await Promise.all(Array.from({ length: work.surge }, lane));
}

main().then(() => process.exit(0));
