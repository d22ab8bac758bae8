import { createHash, randomBytes } from "node:crypto";
import { readFileSync } from "node:fs";
import { checkInputs, hasUnknowns, InputError, parseInputs, UNKNOWN } from "../../inputs/parse.js";
import { controlPlanePrograms, stopControlPlane } from "../../providers/local/cluster/controlPlane.js";
import { BUSYBOX_IMAGE } from "../../providers/local/cluster/image.js";
import { removeCluster, requireHost, startCluster, whatIsDown } from "../../providers/local/localCluster.js";
import { changedInputs, type Operation, type Properties, type ResourceHandler, type Stored } from "../handler.js";
import { localClusterInputs, localClusterOutputs, type LocalClusterOutputs } from "./inputs.js";
import * as records from "../../providers/local/cluster/record.js";

type Cluster = records.ClusterRecord;

/** The inputs that a cluster keeps for life. */
const FIXED = ["simulated", "cni"] as const;

/**
 * A create adopts the cluster of the same declaration, since it cannot tell a replacement from a run that was killed
 * just before its state was saved. So a resource's id is `<cluster>/<holder>`, and only the latest holder deletes.
 */
export const handler: ResourceHandler = {
  outputKeys: Object.keys(localClusterOutputs.shape),

  async check(inputs, { signal }) {
    const failures = checkInputs(localClusterInputs, inputs);
    if (failures.length === 0 && !hasUnknowns(inputs))
      await requireHost(parseInputs(localClusterInputs, inputs), signal);
    return failures;
  },

  async diff(stored, inputs, { log }) {
    const cluster = clusterOf(stored);
    if (!cluster) {
      log.warn(`The cluster's folder in ${records.stateFolder()} is gone, so a new cluster is made`);
      return { changes: true, replaces: ["server"] };
    }
    if (hasUnknowns(inputs)) return { changes: true, replaces: FIXED.filter((key) => inputs[key] === UNKNOWN) };
    const replaces = contradicted(cluster, inputs);
    if (replaces.length > 0) return { changes: true, replaces };
    const { version = cluster.version } = parseInputs(localClusterInputs, inputs);
    requireNextVersion(cluster, version);
    const down = await whatIsDown(cluster);
    if (down.length > 0) log.info(`Not running, and will be restarted: ${down.join(", ")}`);
    return {
      changes: down.length > 0 || version !== cluster.version || changedInputs(stored.inputs, inputs).length > 0,
    };
  },

  async create(inputs, operation) {
    const { version = records.DEFAULT_VERSION, ...settings } = parseInputs(localClusterInputs, inputs);
    const declaration = declarationOf(operation);
    const earlier = records.allClusters().filter((cluster) => cluster.declaration === declaration);
    const adopted = earlier.find((cluster) => cluster.holder && contradicted(cluster, inputs).length === 0);
    // A cluster without a holder never reached a program, so it has no data.
    for (const cluster of earlier) if (!cluster.holder) await removeCluster(cluster);
    const cluster = adopted ?? records.newCluster({ version, ...settings }, declaration);
    try {
      await bringUp(cluster, inputs, operation);
    } catch (error) {
      if (!adopted) await removeCluster(cluster);
      throw error;
    }
    records.amend(cluster, { holder: randomBytes(4).toString("hex") });
    return { id: `${cluster.id}/${cluster.holder}`, outputs: outputsOf(cluster) };
  },

  read(stored) {
    const cluster = clusterOf(stored);
    return Promise.resolve(cluster && outputsOf(cluster));
  },

  async update(stored, inputs, operation) {
    const cluster = clusterOf(stored);
    if (!cluster) throw new Error(`The cluster's folder in ${records.stateFolder()} is gone`);
    await bringUp(records.amend(cluster, { declaration: declarationOf(operation) }), inputs, operation);
    return outputsOf(cluster);
  },

  async delete(stored) {
    const cluster = clusterOf(stored);
    if (cluster && stored.id === `${cluster.id}/${cluster.holder}`) await removeCluster(cluster);
  },
};

const clusterOf = ({ id }: Stored) => records.readCluster(id.split("/")[0] ?? "");

/** A URN alone is the same for two checkouts, or two backends, that use one stack name. */
function declarationOf({ componentUrn }: Operation): string {
  const parts = [componentUrn, process.cwd(), process.env.PULUMI_BACKEND_URL];
  return createHash("sha256").update(JSON.stringify(parts)).digest("hex");
}

function contradicted(cluster: Cluster, inputs: Properties): string[] {
  const wanted = parseInputs(localClusterInputs, inputs);
  return FIXED.filter((key) => wanted[key] !== cluster[key]);
}

/** An API server reads only what its own minor version, or the one before, has stored. */
function requireNextVersion({ version: current }: Cluster, wanted: string): void {
  const minorOf = (version: string) => Number(version.split(".")[1]);
  if ([0, 1].includes(minorOf(wanted) - minorOf(current))) return;
  const reason = `the control plane is at ${current} and can be upgraded only one minor version at a time, so not to ${wanted}`;
  throw new InputError([{ property: "version", reason }]);
}

async function bringUp(cluster: Cluster, inputs: Properties, { log, signal }: Operation): Promise<void> {
  const { version = cluster.version } = parseInputs(localClusterInputs, inputs);
  requireNextVersion(cluster, version);
  log.progress(`finding or installing Kubernetes ${version}`);
  // Before anything stops, since the version may not be available.
  await controlPlanePrograms(version, signal);
  if (version !== cluster.version) {
    await stopControlPlane(cluster);
    records.amend(cluster, { version });
  }
  log.progress("starting the control plane");
  await startCluster(cluster, signal);
  log.progress(`running at ${cluster.server}`);
}

function outputsOf(cluster: Cluster): LocalClusterOutputs {
  const kubeconfigPath = records.kubeconfigPath(cluster);
  const kubeconfig = readFileSync(kubeconfigPath, "utf8");
  return { kubeconfig, kubeconfigPath, server: cluster.server ?? "", image: BUSYBOX_IMAGE };
}
