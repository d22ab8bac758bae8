// A simulator is a kwok process. kwok's pod delays cannot depend on the Node, so there is one for each set of delays.
import { existsSync } from "node:fs";
import { join } from "node:path";
import { duration } from "../../../inputs/fields.js";
import { nodeGracePeriod } from "../cluster/controlPlane.js";
import { type ClusterRecord, folderOf, kubeconfigPath } from "../cluster/record.js";
import { type Daemon, logFile, pidOf, startDaemon, stopDaemon, untilReady } from "../host/daemon.js";
import { claim, holderOf, lastLines, namesIn, writeWhole } from "../host/files.js";
import { kwokProgram } from "./kwok.js";
import { type PodDelays, stages } from "./stages.js";

/** Its value on a Node names the simulator that manages it. */
export const SIMULATOR_ANNOTATION = "kwok.x-k8s.io/node";
/** The name of a cluster's first simulator, which is the one that other tools put on their Nodes. */
const FIRST = "fake";
/** Reserved for benchmarks, and routed nowhere. */
const POD_RANGE = "198.18.0.0/15";
const PARALLELISM = 32;

const starting = new Map<string, Promise<void>>();

export const simulatorDaemon = (cluster: ClusterRecord, name: string): Daemon => ({
  folder: folderOf(cluster, "kwok"),
  name,
});
const delaysPath = (cluster: ClusterRecord, name: string) => folderOf(cluster, "simulators", name);
const simulatorsOf = (cluster: ClusterRecord) => namesIn(folderOf(cluster, "simulators"));

export const stoppedSimulators = (cluster: ClusterRecord) =>
  simulatorsOf(cluster).filter((name) => !pidOf(simulatorDaemon(cluster, name)));

/** Resolves to the name of a running simulator with these delays. */
export async function ensureSimulator(cluster: ClusterRecord, delays: PodDelays, signal: AbortSignal) {
  const key = `${delays.podStart}-${delays.podStop}`;
  const name = claim(delaysPath(cluster, FIRST), key) === key ? FIRST : claim(delaysPath(cluster, key), key);
  await startSimulator(cluster, name, signal);
  return name;
}

/** Machines that are created together share one start. */
export function startSimulator(cluster: ClusterRecord, name: string, signal: AbortSignal): Promise<void> {
  const key = delaysPath(cluster, name);
  const started = starting.get(key) ?? launch(cluster, name, signal).finally(() => starting.delete(key));
  starting.set(key, started);
  return started;
}

async function launch(cluster: ClusterRecord, name: string, signal: AbortSignal): Promise<void> {
  const daemon = simulatorDaemon(cluster, name);
  if (pidOf(daemon)) return;
  const [podStart = 0, podStop = 0] = (holderOf(delaysPath(cluster, name)) ?? "").split("-").map(Number);
  const heartbeatMs = Math.round(duration().parse(nodeGracePeriod(cluster)) / 3);
  const config = join(daemon.folder, `${name}.yaml`);
  const isRestart = existsSync(config);
  const options = {
    podPlayStageParallelism: PARALLELISM,
    nodePlayStageParallelism: PARALLELISM,
    // kwok skips a pod that it reads before the pod's Node, as it does after a restart. This has it list each Node's
    // pods again, which costs too much for a first start with thousands of Nodes to come.
    podsOnNodeSyncParallelism: isRestart ? 1 : 0,
  };
  const documents = [
    { apiVersion: "config.kwok.x-k8s.io/v1alpha1", kind: "KwokConfiguration", options },
    ...stages({ podStart, podStop }, heartbeatMs),
  ];
  writeWhole(config, documents.map((document) => `---\n${JSON.stringify(document)}\n`).join(""));
  writeWhole(logFile(daemon), "");
  // kwok can crash when it meets its first Node and its first pod on two threads at once.
  const env: Record<string, string> = isRestart ? { GOMAXPROCS: "1" } : {};
  const command = [
    await kwokProgram(signal),
    `--kubeconfig=${kubeconfigPath(cluster)}`,
    `--config=${config}`,
    `--manage-nodes-with-annotation-selector=${SIMULATOR_ANNOTATION}=${name}`,
    `--cidr=${POD_RANGE}`,
    // After a restart, kwok would leave a Node alone until its earlier lease had run out.
    "--node-lease-duration-seconds=0",
  ];
  await startDaemon(daemon, command, env);
  await untilReady([daemon], () => lastLines(logFile(daemon), 1) !== "", signal);
}

export async function stopSimulators(cluster: ClusterRecord): Promise<void> {
  await Promise.all(simulatorsOf(cluster).map((name) => stopDaemon(simulatorDaemon(cluster, name))));
}
