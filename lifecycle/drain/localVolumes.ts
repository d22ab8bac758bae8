import type { V1Node, V1PersistentVolume, V1Pod } from "@kubernetes/client-node";
import type { KubeApi } from "../../kube/api.js";
import { Informer } from "../../kube/informer.js";
import { createdAt, nameOf, uidOf, VolumeClaims, Volumes } from "../../kube/kinds.js";
import { isReady } from "../../kube/nodes.js";
import { hasStatus, ignoring } from "../../kube/transport.js";
import { LONGHORN_DRIVER, LonghornReplicas } from "./longhorn.js";
import { controllerOf } from "./podRules.js";
import {
  driverOf,
  isHostFolder,
  isStorageNodeOf,
  isOnStorageNodes,
  isReachedFrom,
  isTiedToNodes,
  keysOfNode,
  keysOfVolume,
  mayHaveReplicaOn,
  namesZone,
  valuesOf,
  zonesOf,
} from "./volumeAffinity.js";
import type { Workloads } from "./workloads.js";

export const CANNOT_LIST_VOLUMES =
  "Muster lacks the permission to list and watch persistentvolumes, so it protects only the local volumes that a pod " +
  "uses. Apply docs/rbac.yaml again to protect the others too.";

const MOST_SHARED_FOLDERS = 1000;

interface Sources {
  watch: boolean;
  nodes: () => V1Node[];
  workloads: () => Promise<Workloads>;
  pool?: PoolFacts;
}

export interface PoolFacts {
  /** Whether another pool is draining the Node, and may be about to delete it. */
  isDrainedByOthers: (node: V1Node) => boolean;
  /** Whether its machine is still starting, or is of a template that has failed. */
  isUnproven: (node: V1Node) => boolean;
  /** Outlives the run, which may leave only one of the Nodes that share a folder. */
  record: { sharedFolders?: string[] };
}

/** The bound PersistentVolumes whose data goes with one Node's machine. */
export class LocalVolumes {
  /** False where the volumes cannot be listed, and are found through the pods that use them. */
  isComplete = true;
  /** The names and UIDs of Nodes whose machines are about to be deleted, so that a volume on each keeps the last one. */
  readonly leaving = new Map<string, string>();
  readonly longhorn = new LonghornReplicas();
  private readonly volumes = new Map<string, V1PersistentVolume>();
  /** Each with the zones that its volume can be attached in. */
  private readonly boundClaims = new Map<string, string[]>();
  /** By claim, the `local` and `hostPath` volumes. */
  private readonly hostFolders = new Map<string, V1PersistentVolume>();
  /** By driver and name, those whose affinity, if any, says only where they can be used. */
  private readonly onStorageNodes = new Map<string, Map<string, V1PersistentVolume>>();
  private byKey: Map<string, V1PersistentVolume[]> | undefined;
  /** For each claim that has been read, whether it exists and outlives its pod. */
  private readonly lasting = new Map<string, boolean>();
  private departed: Map<string, Set<string>> | undefined;
  private readonly soleNodes = new Map<string, string>();
  private readonly traced = new Set<string>();

  private constructor(
    private readonly api: KubeApi,
    private readonly isWatched: boolean,
    private readonly nodes: () => V1Node[],
    private readonly workloads: () => Promise<Workloads>,
    private readonly pool?: PoolFacts,
  ) {}

  static async read(api: KubeApi, { watch, nodes, workloads, pool }: Sources): Promise<LocalVolumes> {
    const local = new LocalVolumes(api, watch, nodes, workloads, pool);
    const informer = new Informer(api, Volumes, { trim: trimVolume });
    informer.subscribe((volume, previous) => local.store(volume, previous));
    local.isComplete = !!(await (watch ? informer.start() : informer.load()).catch(ignoring(403)));
    informer.ended.catch(() => (local.isComplete = false));
    return local;
  }

  /** Brings what `claimsOn` says of these Nodes up to date. */
  async refresh(hosts: V1Node[]): Promise<void> {
    if (!this.isComplete || this.isWatched) {
      const workloads = await this.workloads();
      const unscheduled = this.isComplete ? [] : workloads.pods.all().filter((pod) => !pod.spec?.nodeName);
      const pods = [...unscheduled, ...hosts.flatMap((host) => workloads.podsOn(nameOf(host)))];
      const departed = (this.departed ??= followDepartures(workloads));
      const used = [...pods.flatMap(claimsOf), ...hosts.flatMap((host) => [...(departed.get(nameOf(host)) ?? [])])];
      // A watch that is behind shows no volume for a claim that was bound just now.
      const unknown = [...new Set(used)].filter((claim) => !this.isComplete || !this.boundClaims.has(claim));
      await Promise.all(unknown.map((claim) => this.readVolumeOf(claim)));
    }
    if (this.onStorageNodes.get(LONGHORN_DRIVER)?.size && !hosts.every((host) => this.staysUp(host)))
      await this.longhorn.read(this.api);
    const claimsBoundTo = (volumes: V1PersistentVolume[]) => [...new Set(volumes.filter(isBound).map(claimOf))];
    const unread = () =>
      claimsBoundTo(hosts.flatMap((host) => this.volumesOn(host))).filter((claim) => !this.lasting.has(claim));
    const tied = claimsBoundTo(hosts.flatMap((host) => this.tiedTo(host)));
    // A volume may be bound while the others are read.
    for (let claims = [...new Set([...tied, ...unread()])]; claims.length > 0; claims = unread()) {
      await Promise.all(claims.map((claim) => this.classify(claim)));
    }
  }

  /** Each as `namespace/name`. */
  claimsOn(host: V1Node | undefined): string[] {
    const claims = this.volumesOn(host).filter(isBound).map(claimOf);
    return claims.filter((claim) => this.lasting.get(claim));
  }

  /** The same, and the deleted claims whose volumes are retained. Those keep no machine. */
  claimsLostWith(host: V1Node | undefined): string[] {
    // One that is reserved for a claim which does not exist yet has a `claimRef` too.
    const isRetained = (volume: V1PersistentVolume) =>
      !isBound(volume) ||
      (volume.spec?.persistentVolumeReclaimPolicy === "Retain" && this.lasting.get(claimOf(volume)) === false);
    const retained = this.volumesOn(host).filter(isRetained);
    return [...this.claimsOn(host), ...retained.map(claimOf)];
  }

  binds(pod: V1Pod, node: V1Node | undefined): boolean {
    const tied = this.tiedTo(node).filter(isBound).map(claimOf);
    return claimsOf(pod).some((claim) => tied.includes(claim) && this.lasting.get(claim));
  }

  /** Whether a bound volume can be attached only in this zone. */
  hasVolumeIn(zone: string): boolean {
    const isZone = (label: string) => namesZone(label, zone);
    return [...this.boundClaims.values()].some((labels) => labels.length > 0 && labels.every(isZone));
  }

  /** Whether it uses a host's folder through a volume that names no single Node. The pod moves, and the data does not. */
  usesUnpinnedHostPath(pod: V1Pod): boolean {
    const volumes = claimsOf(pod).flatMap((claim) => this.hostFolders.get(claim) ?? []);
    const isPinned = (volume: V1PersistentVolume) =>
      this.soleNodes.has(uidOf(volume)) ||
      valuesOf(volume).includes(pod.spec?.nodeName ?? "") ||
      this.nodes().filter((node) => isReachedFrom(volume, node)).length === 1;
    return !volumes.every(isPinned);
  }

  private store(volume: V1PersistentVolume | undefined, previous?: V1PersistentVolume): void {
    if (previous && isBound(previous))
      for (const claims of [this.hostFolders, this.boundClaims]) claims.delete(claimOf(previous));
    if (volume && isBound(volume)) this.boundClaims.set(claimOf(volume), zonesOf(volume));
    if (volume && isBound(volume) && isHostFolder(volume)) this.hostFolders.set(claimOf(volume), volume);
    const name = nameOf(volume ?? previous ?? {});
    for (const volumes of this.onStorageNodes.values()) volumes.delete(name);
    if (volume && holdsData(volume) && (isOnStorageNodes(volume) || driverOf(volume) === LONGHORN_DRIVER)) {
      const volumes = this.onStorageNodes.get(driverOf(volume)) ?? new Map<string, V1PersistentVolume>();
      this.onStorageNodes.set(driverOf(volume), volumes.set(name, volume));
    }
    if (volume && holdsData(volume) && isTiedToNodes(volume)) this.volumes.set(name, volume);
    else if (!this.volumes.delete(name)) return;
    this.byKey = undefined;
  }

  private async readVolumeOf(key: string): Promise<void> {
    const name = (await this.api.get(VolumeClaims, claimRef(key)))?.spec?.volumeName;
    if (name) this.store(await this.api.get(Volumes, { name }), { metadata: { name } });
  }

  private async classify(key: string): Promise<void> {
    try {
      const claim = await this.api.get(VolumeClaims, claimRef(key));
      this.lasting.set(key, !!claim && controllerOf(claim)?.kind !== "Pod");
    } catch (error) {
      if (!hasStatus(error, 403)) throw error;
      this.lasting.set(key, true);
    }
  }

  private volumesOn(node: V1Node | undefined): V1PersistentVolume[] {
    return node ? [...new Set([...this.tiedTo(node), ...this.replicatedOn(node), ...this.lastReplicasOn(node)])] : [];
  }

  private replicatedOn(node: V1Node): V1PersistentVolume[] {
    const volumes = [...this.onStorageNodes].flatMap(([driver, own]) =>
      isStorageNodeOf(driver, node) ? [...own.values()] : [],
    );
    // A failed canary must be able to go, and a driver places replicas as it makes a volume.
    const since = volumes.length > 0 && this.pool?.isUnproven(node) ? createdAt(node) : 0;
    return volumes.filter((volume) => createdAt(volume) >= since && mayHaveReplicaOn(volume, node));
  }

  // A fixed host joins again under its name.
  private staysUp(node: V1Node): boolean {
    return isReady(node) && this.leaving.get(nameOf(node)) !== uidOf(node);
  }

  /** The other replica's Node may have gone down since Longhorn let a drain end. */
  private lastReplicasOn(node: V1Node): V1PersistentVolume[] {
    const volumes = this.staysUp(node) ? [] : [...(this.onStorageNodes.get(LONGHORN_DRIVER)?.values() ?? [])];
    if (this.longhorn.isForbidden) return isReady(node) || this.pool?.isUnproven(node) ? [] : volumes;
    const isUp = (name: string) => this.nodes().some((other) => nameOf(other) === name && this.staysUp(other));
    return volumes.filter((volume) => this.longhorn.isLastOn(volume, nameOf(node), isUp));
  }

  private tiedTo(node: V1Node | undefined): V1PersistentVolume[] {
    if (!node || this.volumes.size === 0) return [];
    const candidates = new Set(keysOfNode(node).flatMap((key) => this.index().get(key) ?? []));
    return [...candidates].filter((volume) => this.isOnlyOn(volume, node));
  }

  // A verdict stands for the run, since a new machine with the same labels does not have the data.
  private isOnlyOn(volume: V1PersistentVolume, node: V1Node): boolean {
    if (!isReachedFrom(volume, node)) return false;
    this.traceFolder(volume);
    const known = this.soleNodes.get(uidOf(volume));
    if (known) return known === nameOf(node);
    const stays = (other: V1Node) => nameOf(other) !== nameOf(node) && !this.leaving.has(nameOf(other));
    const others = this.nodes().filter((other) => isReachedFrom(volume, other) && stays(other));
    if (others.length === 0) this.soleNodes.set(uidOf(volume), nameOf(node));
    // A copy on a Node that is down may be gone for good, or may be the last.
    return !others.some((other) => isReady(other) && !this.pool?.isDrainedByOthers(other));
  }

  /** Nothing copies a host's folder, so it is on the one Node that it was made for, whatever has joined since. */
  private traceFolder(volume: V1PersistentVolume): void {
    if (!isHostFolder(volume) || this.traced.has(uidOf(volume))) return;
    this.traced.add(uidOf(volume));
    const record = this.pool?.record ?? {};
    if (record.sharedFolders?.includes(uidOf(volume))) return;
    const [home, ...others] = this.nodes().filter(
      (node) => createdAt(node) <= createdAt(volume) && isReachedFrom(volume, node),
    );
    if (others.length > 0)
      record.sharedFolders = [...(record.sharedFolders ?? []), uidOf(volume)].slice(-MOST_SHARED_FOLDERS);
    else if (home) this.soleNodes.set(uidOf(volume), nameOf(home));
  }

  /** So that thousands of Nodes need not each try every volume. */
  private index(): Map<string, V1PersistentVolume[]> {
    if (this.byKey) return this.byKey;
    this.byKey = new Map();
    for (const volume of this.volumes.values()) {
      for (const key of keysOfVolume(volume)) {
        if (!this.byKey.get(key)?.push(volume)) this.byKey.set(key, [volume]);
      }
    }
    return this.byKey;
  }
}

/** By Node, the claims of the pods that leave it from now on. Until such a pod is recreated, nothing else names them. */
function followDepartures({ pods }: Workloads): Map<string, Set<string>> {
  const departed = new Map<string, Set<string>>();
  pods.subscribe((pod, previous) => {
    const nodeName = previous?.spec?.nodeName;
    if (!pod && nodeName) departed.set(nodeName, new Set([...(departed.get(nodeName) ?? []), ...claimsOf(previous)]));
  });
  return departed;
}

const isBound = ({ spec, status }: V1PersistentVolume) =>
  !!spec?.claimRef && !["Released", "Failed"].includes(status?.phase ?? "");

const holdsData = (volume: V1PersistentVolume) =>
  isBound(volume) || (!!volume.spec?.claimRef && volume.spec.persistentVolumeReclaimPolicy === "Retain");

function trimVolume({ metadata, spec, status }: V1PersistentVolume): V1PersistentVolume {
  const { claimRef, nodeAffinity, local, hostPath, persistentVolumeReclaimPolicy } = spec ?? {};
  const csi = spec?.csi && { driver: spec.csi.driver, volumeHandle: spec.csi.volumeHandle };
  return {
    metadata: { name: metadata?.name, uid: metadata?.uid, creationTimestamp: metadata?.creationTimestamp },
    spec: { claimRef, nodeAffinity, local, hostPath, csi, persistentVolumeReclaimPolicy },
    status,
  };
}

const claimOf = ({ spec }: V1PersistentVolume) => `${spec?.claimRef?.namespace}/${spec?.claimRef?.name}`;

function claimRef(key: string) {
  const [namespace, name = ""] = key.split("/");
  return { namespace, name };
}

function claimsOf({ metadata, spec }: V1Pod): string[] {
  return (spec?.volumes ?? []).flatMap(({ persistentVolumeClaim: claim }) =>
    claim ? [`${metadata?.namespace}/${claim.claimName}`] : [],
  );
}
