import type { V1ConfigMap, V1Taint } from "@kubernetes/client-node";
import { gunzipSync, gzipSync } from "node:zlib";
import type { KubeApi } from "../../kube/api.js";
import { ConfigMaps, SYSTEM_NAMESPACE } from "../../kube/kinds.js";
import { hasStatus } from "../../kube/transport.js";
import { Throttle } from "../../support/concurrency.js";
import { digest } from "../../support/identifiers.js";
import { LABEL } from "../model/labels.js";
import type { MachineRecord } from "../model/machine.js";
import type { OwnedKeys } from "../model/nodeState.js";
import type { PoolSpec } from "../model/spec.js";
import type { Location } from "./locations.js";

const FORMAT = 1;
const KEY = "record.json.gz";
export const URN_LABEL = "muster/urn";

export interface RecordData {
  format: number;
  /** The URN under which the pool is held now. */
  urn: string;
  /** The id of the Pulumi resource that holds it. */
  holder?: string;
  /** Also in that resource's state, which is out of date if the two differ. */
  applied?: string;
  /** What a run set out to do and has not finished. */
  unfinished?: "update" | "delete";
  /** The run that wrote last. */
  writer?: string;
  machines: Record<string, MachineRecord>;
  /** Provider settings that the stack's state may not have yet, encrypted with a key that it does have. */
  sealed: Record<string, string>;
  /** When unhealthy machines were replaced. */
  repairs: number[];
  /** Where each set of settings points, for a run that cannot unseal them. */
  locations?: Record<string, Location>;
  /** The provider ids of other people's copies of the pool's machines. */
  copies?: string[];
  /** The UIDs of `local` and `hostPath` volumes that were made for several Nodes. */
  sharedFolders?: string[];
  /** When a delete first had to wait for a newer pool's DaemonSets. That pool stays a newer one from then on. */
  deleteRefusedAt?: number;
  /** A digest of where the holder's stack keeps its state. */
  backend?: string;
  /** Each backend's `applied` before and after its last update, and whether another has completed one since. */
  backends?: { backend: string; applied: string[]; isLeft?: boolean }[];
  /** Set from the first outdated machine until none is left. */
  rollingOut?: boolean;
  /** During a rollout: the template and version for which a run has set out to replace machines. */
  begun?: string;
  /** During a rollout: the lasting taints of the pool's only Node, which without surge goes before its canary comes. */
  oldTaints?: V1Taint[];
  /** Likewise, the DaemonSets that were Ready on it. */
  oldDaemonSets?: string[];
  /** During a rollout on fixed hosts: by Node, the DaemonSets that were crashing there before its drain. */
  downDaemons?: Record<string, string[]>;
  /** The template and version whose canary has passed, in the last run of a rollout that has not ended. */
  passedCanary?: string;
  /** The template and version on which evicted pods did not run. */
  failedCanary?: string;
  /** A kubelet whose Node is deleted registers again with the labels and taints that the pool had when it was made. */
  everDeclared?: OwnedKeys;
  /** What the last `up` asked for, for readers that have no Pulumi state. */
  wanted?: Pick<PoolSpec, "size" | "autoscaling" | "version" | "drain"> & { revision: string; holdBack: number };
  /** How the last rollout ended, unless it was complete. */
  outcome?: Outcome;
  /** The template whose rollout has begun under checks or a soak that have not yet passed at its end. */
  unchecked?: string;
  /** The control's `aborted` as the last `up` found it. */
  abortSeen?: number;
  /** From the failure of a rollout until it is rolled back: the template and version, and the error. */
  rollingBack?: { from: string; reason: string };
  /** The template and version that the agent has rolled out, which the stack's state does not know to be stable. */
  rolledOut?: string;
  /** How many machines each zone had when a run last found the pool at its size. */
  zones?: Record<string, number>;
  /** How many of those had volumes attached. */
  zonesWithVolumes?: Record<string, number>;
  /** Of an autoscaled pool: the zones, or "" without any, whose last create found no capacity. */
  stockOuts?: Record<string, { at: number; reason: string }>;
}

export interface Outcome {
  result: "deferred" | "stopped" | "failed" | "rolledBack";
  /** Of a deferred one: whether it waits for a paused repair, and not for a window or a person. */
  awaitsRepair?: boolean;
  message: string;
  /** When the next window opens. */
  until?: number;
}

/** A create names its resource in the record as it ends, and only then does Pulumi store that resource. */
export const isInNoState = ({ holder, unfinished, machines }: RecordData): boolean =>
  holder === undefined && unfinished !== "delete" && Object.keys(machines).length > 0;

export const recordName = (owner: string): string => `muster-pool-${owner}`;

/** A pool's record in its cluster. Each write is conditional, so a run that has been overtaken can change nothing. */
export class PoolRecord {
  private readonly pace = new Throttle();
  private queued: Promise<void> | undefined;
  private latest: Promise<unknown> = Promise.resolve();

  private constructor(
    readonly owner: string,
    readonly data: RecordData,
    private resourceVersion?: string,
  ) {}

  static async read(api: KubeApi, owner: string, urn: string): Promise<PoolRecord> {
    const stored = await api.get(ConfigMaps, refOf(owner));
    const data = stored ? decodeRecord(stored) : { format: FORMAT, urn, machines: {}, sealed: {}, repairs: [] };
    return new PoolRecord(owner, data, stored?.metadata?.resourceVersion);
  }

  /** The owner of the pool under this URN. A pool that an alias moved away keeps its own, and a new one is derived. */
  static async ownerFor(api: KubeApi, clusterUid: string, urn: string): Promise<string> {
    const labelSelector = `${URN_LABEL}=${digest(urn, 32)}`;
    const [held] = (await api.list(ConfigMaps, { namespace: SYSTEM_NAMESPACE, labelSelector })).items;
    const heldOwner = held?.metadata?.labels?.[LABEL.pool];
    if (heldOwner) return heldOwner;
    for (let generation = 0; ; generation++) {
      const owner = digest([clusterUid, urn, generation], 16);
      const taken = await api.get(ConfigMaps, refOf(owner));
      if (!taken || decodeRecord(taken).urn === urn) return owner;
    }
  }

  /** The records of the cluster's other pools in the same Pulumi stack, by owner. */
  static async siblingsOf(api: KubeApi, owner: string, urn: string): Promise<Map<string, RecordData>> {
    const stack = (text = "") => text.split("::", 2).join("::");
    const { items } = await api.list(ConfigMaps, { namespace: SYSTEM_NAMESPACE, labelSelector: URN_LABEL });
    const ownerOf = ({ metadata }: V1ConfigMap) => metadata?.labels?.[LABEL.pool] ?? "";
    const siblings = items.filter((item) => ownerOf(item) !== owner && stack(item.data?.urn) === stack(urn));
    return new Map(siblings.map((item) => [ownerOf(item), decodeRecord(item)]));
  }

  get exists(): boolean {
    return this.resourceVersion !== undefined;
  }

  /** Resolves once the data as it is now is stored. Calls made during a write share the next one. */
  save(api: KubeApi): Promise<void> {
    if (!this.queued) {
      this.queued = this.latest
        .then(() => this.pace.turn(api.options, Object.keys(this.data.machines).length))
        .finally(() => (this.queued = undefined))
        .then(() => this.write(api));
      this.latest = this.queued.catch(() => {});
    }
    return this.queued;
  }

  async remove(api: KubeApi): Promise<void> {
    await this.latest;
    await api.delete(ConfigMaps, refOf(this.owner), { resourceVersion: this.resourceVersion });
    this.resourceVersion = undefined;
  }

  private async write(api: KubeApi): Promise<void> {
    for (;;) {
      const labels = { [LABEL.pool]: this.owner, [URN_LABEL]: digest(this.data.urn, 32) };
      const object = {
        metadata: { ...refOf(this.owner), labels, resourceVersion: this.resourceVersion },
        data: { format: `${FORMAT}`, urn: this.data.urn },
        // Compressed, 5,000 machines take a small part of the megabyte that etcd allows.
        binaryData: { [KEY]: gzipSync(JSON.stringify(this.data), { level: 1 }).toString("base64") },
      };
      try {
        const stored = await (this.exists ? api.replace(ConfigMaps, object) : api.create(ConfigMaps, object));
        this.resourceVersion = stored.metadata?.resourceVersion;
        return;
      } catch (error) {
        if (!hasStatus(error, 409, ...(this.exists ? [404] : []))) throw error;
        // Our own write, whose answer was lost, looks like a conflict too.
        const current = await api.get(ConfigMaps, refOf(this.owner));
        if (current && decodeRecord(current).writer !== this.data.writer) throw new LeaseLost();
        this.resourceVersion = current?.metadata?.resourceVersion;
      }
    }
  }
}

export class LeaseLost extends Error {
  constructor() {
    super("Another run took this pool over, so this one stopped. Run pulumi up again when that one has ended.");
  }
}

function refOf(owner: string) {
  return { namespace: SYSTEM_NAMESPACE, name: recordName(owner) };
}

export function decodeRecord({ metadata, data, binaryData }: V1ConfigMap): RecordData {
  const name = `${SYSTEM_NAMESPACE}/${metadata?.name}`;
  if (Number(data?.format) > FORMAT) {
    throw new Error(`The pool's record ${name} has format ${data?.format}, from a newer Muster; upgrade the package.`);
  }
  try {
    return JSON.parse(gunzipSync(Buffer.from(binaryData?.[KEY] ?? "", "base64")).toString()) as RecordData;
  } catch (cause) {
    const wayOut = "delete that ConfigMap, and the next run rebuilds it from the provider and the Nodes";
    throw new Error(`The pool's record ${name} is damaged; ${wayOut}.`, { cause });
  }
}
