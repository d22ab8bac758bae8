import type { V1Pod, V1VolumeAttachment } from "@kubernetes/client-node";
import { formatDuration } from "../../inputs/fields.js";
import type { Informer } from "../../kube/informer.js";
import { nameOf, VolumeClaims, Volumes } from "../../kube/kinds.js";
import { isUnreachable } from "../../kube/nodes.js";
import { Wakeup } from "../../support/concurrency.js";
import { abridged, plural } from "../../support/log.js";
import type { DrainScope } from "./scope.js";

export type Attachments = Informer<V1VolumeAttachment>;

/**
 * Waits until the node's volumes have detached, but for those of the pods that stay. A machine deleted too early holds
 * its disks for minutes, or takes them with it. After `volumeTimeout` the machine goes anyway.
 */
export async function awaitVolumes(scope: DrainScope, attachments: Attachments, staying: V1Pod[]): Promise<void> {
  const { clock, spec, nodeName } = scope;
  const attached = () => [
    ...(scope.node()?.status?.volumesAttached ?? []).map((volume) => volume.name),
    ...attachments
      .indexed(nodeName)
      .filter((attachment) => attachment.status?.attached)
      .map((attachment) => attachment.spec.source.persistentVolumeName ?? nameOf(attachment)),
  ];
  if (attached().length === 0) return;

  const kept = await volumesOf(scope, staying);
  const deadline = clock.now() + spec.volumeTimeout;
  const wakeup = new Wakeup(clock);
  const subscriptions = [attachments.subscribe(wakeup.wake), scope.onNodeChange(wakeup.wake)];
  try {
    while (!isUnreachable(scope.node())) {
      const left = attached().filter((name) => !kept.has(name));
      if (left.length === 0) return;
      if (clock.now() >= deadline) {
        const waited = formatDuration(spec.volumeTimeout);
        return scope.log.warn(`${nodeName} is deleted with volumes still attached after ${waited}: ${abridged(left)}.`);
      }
      scope.onProgress(`waiting for ${plural(left.length, "volume")} to detach`);
      await wakeup.wait(deadline - clock.now(), scope.signal);
    }
  } finally {
    for (const unsubscribe of subscriptions) unsubscribe();
  }
}

/** Each volume under both its names: the PersistentVolume's, and the one in a Node's status. */
async function volumesOf({ api }: DrainScope, pods: V1Pod[]): Promise<Set<string>> {
  const names = new Set<string>();
  for (const pod of pods) {
    for (const volume of pod.spec?.volumes ?? []) {
      const claimName = volume.ephemeral ? `${nameOf(pod)}-${volume.name}` : volume.persistentVolumeClaim?.claimName;
      if (!claimName) continue;
      const claim = await api.get(VolumeClaims, { namespace: pod.metadata?.namespace, name: claimName });
      const name = claim?.spec?.volumeName;
      if (!name) continue;
      const csi = (await api.get(Volumes, { name }))?.spec?.csi;
      names.add(name).add(`kubernetes.io/csi/${csi?.driver}^${csi?.volumeHandle}`);
    }
  }
  return names;
}
