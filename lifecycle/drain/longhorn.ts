// A PodDisruptionBudget guards the Node with a Longhorn volume's last replica, but only while that Node is Ready and
// not drained.
import type { V1PersistentVolume, V1Pod } from "@kubernetes/client-node";
import type { KubeApi } from "../../kube/api.js";
import { defineKind } from "../../kube/kinds.js";
import { ignoring } from "../../kube/transport.js";
import { controllerOf } from "./podRules.js";

export const LONGHORN_DRIVER = "driver.longhorn.io";

export const CANNOT_LIST_REPLICAS =
  "Muster lacks the permission to list replicas.longhorn.io, so it assumes that a Node which is not Ready has the last " +
  "replica of each Longhorn volume. Apply docs/rbac.yaml again.";

export const LAST_REPLICA_HINT =
  "Longhorn keeps its instance manager until each of the Node's volumes has a replica on a schedulable Node, and " +
  "drain.force may lose such a volume. Set Longhorn's node-drain-policy to block-for-eviction, or rollout.maxSurge to 1";

export function isInstanceManager(pod: V1Pod): boolean {
  const { apiVersion, kind } = controllerOf(pod) ?? {};
  return kind === "InstanceManager" && !!apiVersion?.startsWith("longhorn.io/");
}

type Replica = Pick<V1Pod, "metadata"> & {
  spec: { volumeName: string; nodeID?: string; healthyAt?: string; failedAt?: string };
};

const Replicas = defineKind<Replica>("longhorn.io/v1beta2", "Replica");

/** Where Longhorn last said that its volumes have data. */
export class LonghornReplicas {
  isForbidden = false;
  private byVolume = new Map<string, Replica["spec"][]>();

  async read(api: KubeApi): Promise<void> {
    const items = await api
      .list(Replicas)
      .catch(ignoring(404))
      .then((list) => list?.items ?? [], ignoring(403));
    this.isForbidden = !items;
    // One that has never been healthy is empty, or only half rebuilt.
    const withData = items?.map(({ spec }) => spec).filter(({ healthyAt }) => healthyAt) ?? [];
    this.byVolume = Map.groupBy(withData, ({ volumeName }) => volumeName);
  }

  /** A replica that has failed with its Node can be salvaged, so it is needed until another one works. */
  isLastOn({ spec }: V1PersistentVolume, nodeName: string, isReady: (nodeName: string) => boolean): boolean {
    const replicas = this.byVolume.get(spec?.csi?.volumeHandle ?? "") ?? [];
    return (
      replicas.some(({ nodeID }) => nodeID === nodeName) &&
      !replicas.some(({ nodeID = "", failedAt }) => !failedAt && isReady(nodeID))
    );
  }
}
