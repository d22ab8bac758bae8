const { Budgets, Deployments, Namespaces } = require("../dist/kube/kinds");

// Kubernetes' controllers compare each pod with every PDB of its namespace, so large clusters have many namespaces.
const DEPLOYMENTS_PER_NAMESPACE = 20;

const namespaceOf = (index) => `team-${Math.floor(index / DEPLOYMENTS_PER_NAMESPACE)}`;

/** Declares the scenario's Deployments, each with a PodDisruptionBudget of its own. */
async function deployWorkload(api, { deployments, replicas }) {
  const indexes = [...Array(deployments).keys()];
  for (const name of new Set(indexes.map(namespaceOf))) await api.create(Namespaces, { metadata: { name } });
  await Promise.all(
    indexes.map(async (index) => {
      const metadata = { name: `app-${index}`, namespace: namespaceOf(index) };
      const labels = { app: metadata.name };
      const selector = { matchLabels: labels };
      // The request makes the scheduler spread the pods evenly.
      const containers = [{ name: "app", image: "simulated", resources: { requests: { cpu: "1" } } }];
      const template = { metadata: { labels }, spec: { containers } };
      await api.create(Deployments, { metadata, spec: { replicas, selector, template } });
      await api.create(Budgets, { metadata, spec: { selector, maxUnavailable: 1 } });
    }),
  );
}

module.exports = { deployWorkload };
