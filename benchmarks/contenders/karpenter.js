// Karpenter with its kwok provider and a static pool. A change of the pool's template makes every node drift.
const path = require("node:path");
const { defineKind } = require("../../dist/kube/kinds");
const { kubectl } = require("../account");

const NodePools = defineKind("karpenter.sh/v1", "NodePool");
const NodeClaims = defineKind("karpenter.sh/v1", "NodeClaim");
const NodeClasses = { apiVersion: "karpenter.kwok.sh/v1alpha1", kind: "KWOKNodeClass", plural: "kwoknodeclasses" };
const metadata = { name: "workers" };
// As many cores as a simulated machine has.
const INSTANCE_TYPE = "c-32x-amd64-linux";

async function installDefinitions({ kubeconfigPath }) {
  const source = process.env.KARPENTER_SOURCE;
  if (!source)
    throw new Error("KARPENTER_SOURCE must name the folder of Karpenter's Go module; scripts/benchmark sets it");
  const folders = ["pkg/apis/crds", "kwok/apis/crds"].map((folder) => `--filename=${path.join(source, folder)}`);
  await kubectl(kubeconfigPath, "create", "--validate=false", ...folders);
  await kubectl(kubeconfigPath, "wait", "--for=condition=Established", "--timeout=2m", ...folders);
}

async function prepareKarpenter({ work, plane, processes, kubeconfigPath }) {
  const { api } = plane;
  await installDefinitions(plane);
  await api.create(NodeClasses, { metadata, spec: { nodeRegistrationDelay: `${work.delays.boot / 1000}s` } });
  const template = {
    metadata: { labels: { generation: "old" } },
    spec: {
      nodeClassRef: { group: "karpenter.kwok.sh", kind: NodeClasses.kind, ...metadata },
      requirements: [{ key: "node.kubernetes.io/instance-type", operator: "In", values: [INSTANCE_TYPE] }],
    },
  };
  const disruption = { consolidateAfter: "Never", budgets: [{ nodes: `${work.surge}` }] };
  await api.create(NodePools, { metadata, spec: { replicas: work.nodes, template, disruption } });

  const flags = ["--feature-gates=StaticCapacity=true", "--disable-leader-election", "--log-level=error"];
  const anyPorts = ["--metrics-port=0", "--health-probe-port=0"];
  // It never ends by itself, so a rejection is left to end the trial.
  void processes.run("karpenter-kwok", [...flags, ...anyPorts], { KUBECONFIG: kubeconfigPath });
  return {
    machineKind: NodeClaims,
    roll: () => api.patch(NodePools, metadata, { spec: { template: { metadata: { labels: { generation: "new" } } } } }),
  };
}

module.exports = { prepareKarpenter };
