import * as muster from "pulumi-muster";

// Its nodes stay NotReady until something gives them a CNI configuration.
const cluster = new muster.LocalCluster("dev", { cni: false });

// What the nodes need. While there are none, this waits for no pod.
const base = new muster.ChartSequence("base", {
  kubeconfig: cluster.kubeconfig,
  beforeNodes: true,
  bootstrap: {},
  charts: [{ name: "network", chart: "./charts/network", namespace: "kube-system", values: { image: cluster.image } }],
});

const workers = new muster.NodePool("workers", {
  kubeconfig: base.kubeconfig,
  size: 3,
  version: "1.34.3",
  machine: { local: {} },
  labels: { "node-role.kubernetes.io/worker": "" },
  rollout: { maxSurge: 1, maxUnavailable: 0 },
});

// What needs the nodes. It is removed before them, so its pre-delete Job has somewhere to run.
const platform = new muster.ChartSequence("platform", {
  kubeconfig: workers.kubeconfig,
  charts: [{ name: "web", chart: "./charts/web", namespace: "web", values: { image: cluster.image } }],
});

export const kubeconfigPath = cluster.kubeconfigPath;
export const releases = platform.releases;
