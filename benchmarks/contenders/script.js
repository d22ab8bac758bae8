const { createSimulated } = require("../../dist/providers/local/simulation/machine");
const { OLD_VERSION } = require("../works");

/** Begins the same simulated machine that a NodePool would. */
function beginMachine(cluster, delays, name, version, signal) {
  const request = { name, version, owner: "script", revision: version, join: { labels: {}, taints: [] } };
  return createSimulated(cluster, request, delays, signal);
}

async function startNodes({ work, plane }) {
  const names = Array.from({ length: work.nodes }, (_, index) => `old-${index}`);
  const { signal } = plane.api.options;
  await Promise.all(names.map((name) => beginMachine(plane.record, work.delays, name, OLD_VERSION, signal)));
  return names;
}

async function prepareScript(trial, drain) {
  const { work, plane, processes, kubeconfigPath } = trial;
  const names = await startNodes(trial);
  return { roll: () => processes.runProgram("surge", { work, names, drain, kubeconfigPath, cluster: plane.record }) };
}

module.exports = { beginMachine, prepareScript, startNodes };
