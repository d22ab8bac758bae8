// Each contender signs in as an account of its own, whose requests the API server counts under a flow schema.
const { execFile } = require("node:child_process");
const fs = require("node:fs");
const path = require("node:path");
const { promisify } = require("node:util");
const { ClusterRoleBindings, defineKind } = require("../dist/kube/kinds");
const { eventually } = require("../tests/support/eventually");

const ServiceAccounts = defineKind("v1", "ServiceAccount");
const FlowSchemas = defineKind("flowcontrol.apiserver.k8s.io/v1", "FlowSchema");
const ACCOUNT = { name: "contender", namespace: "default" };
const COUNTER = /^apiserver_flowcontrol_dispatched_requests_total\{flow_schema="contender".* (\S+)$/m;

async function kubectl(kubeconfigPath, ...args) {
  const place = [`--kubeconfig=${kubeconfigPath}`, `--cache-dir=${path.dirname(kubeconfigPath)}/kubectl-cache`];
  return (await promisify(execFile)("kubectl", [...place, ...args], { maxBuffer: Infinity })).stdout;
}

async function openAccount(plane) {
  const { api, server, folder } = plane;
  const metadata = { name: ACCOUNT.name };
  await api.create(ServiceAccounts, { metadata: ACCOUNT });
  await api.create(ClusterRoleBindings, {
    metadata,
    roleRef: { apiGroup: "rbac.authorization.k8s.io", kind: "ClusterRole", name: "cluster-admin" },
    subjects: [{ kind: "ServiceAccount", ...ACCOUNT }],
  });
  const everything = {
    subjects: [{ kind: "ServiceAccount", serviceAccount: ACCOUNT }],
    resourceRules: [{ verbs: ["*"], apiGroups: ["*"], resources: ["*"], namespaces: ["*"], clusterScope: true }],
    nonResourceRules: [{ verbs: ["*"], nonResourceURLs: ["*"] }],
  };
  // Exempt, as an administrator is, so that nobody is throttled.
  const spec = { matchingPrecedence: 2, priorityLevelConfiguration: { name: "exempt" }, rules: [everything] };
  await api.create(FlowSchemas, { metadata, spec });

  const token = (await kubectl(plane.kubeconfigPath, "create", "token", ACCOUNT.name, "--duration=12h")).trim();
  const kubeconfigPath = path.join(folder, "contender.kubeconfig");
  const { name } = ACCOUNT;
  const kubeconfig = {
    ...{ apiVersion: "v1", kind: "Config", "current-context": name },
    contexts: [{ name, context: { cluster: name, user: name } }],
    clusters: [{ name, cluster: { server, "certificate-authority": path.join(folder, "pki/ca.crt") } }],
    users: [{ name, user: { token } }],
  };
  fs.writeFileSync(kubeconfigPath, JSON.stringify(kubeconfig), { mode: 0o600 });

  const requestsSoFar = async () =>
    Number(COUNTER.exec(await kubectl(plane.kubeconfigPath, "get", "--raw=/metrics"))?.[1]);
  await eventually("the API server counts the contender's requests", async () => {
    await kubectl(kubeconfigPath, "get", "--raw=/version");
    return (await requestsSoFar()) > 0;
  });
  return { kubeconfigPath, requestsSoFar };
}

module.exports = { kubectl, openAccount };
