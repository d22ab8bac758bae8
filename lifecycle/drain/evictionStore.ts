import type { V1ConfigMap } from "@kubernetes/client-node";
import { gunzipSync, gzipSync } from "node:zlib";
import type { KubeApi } from "../../kube/api.js";
import { ConfigMaps, keyOf, SYSTEM_NAMESPACE } from "../../kube/kinds.js";
import { ignoring } from "../../kube/transport.js";
import type { WorkloadEvictions } from "./moves.js";

const FORMAT = 1;
const KEY = "evictions.json.gz";
const REF = { namespace: SYSTEM_NAMESPACE, name: "muster-evictions" };

/** By workload name. */
export type StoredEvictions = Record<string, WorkloadEvictions>;

/**
 * The evictions whose successors are still being followed, in one ConfigMap for the whole cluster. Its conditional
 * writes keep several pools within one workload's limit, and it carries a failed run's evictions into the next.
 */
export class EvictionStore {
  workloads: StoredEvictions = {};
  private resourceVersion: string | undefined;

  async read(api: KubeApi): Promise<this> {
    const { resourceVersion } = this;
    const stored = await api.get(ConfigMaps, REF);
    // A write that has ended meanwhile is newer.
    if (this.resourceVersion !== resourceVersion) return this;
    this.workloads = stored ? decode(stored) : {};
    this.resourceVersion = stored?.metadata?.resourceVersion;
    return this;
  }

  /** Stores what `change` makes of the latest contents. It is called again if another pool wrote first. */
  async update(api: KubeApi, change: (workloads: StoredEvictions) => StoredEvictions): Promise<void> {
    while (
      !(await this.write(api, change(this.workloads)).catch(ignoring(409, ...(this.resourceVersion ? [404] : []))))
    ) {
      await this.read(api);
    }
  }

  private async write(api: KubeApi, workloads: StoredEvictions): Promise<true> {
    const { resourceVersion } = this;
    let stored: V1ConfigMap | undefined;
    if (Object.keys(workloads).length > 0) {
      const binaryData = { [KEY]: gzipSync(JSON.stringify(workloads), { level: 1 }).toString("base64") };
      const object = { metadata: { ...REF, resourceVersion }, data: { format: `${FORMAT}` }, binaryData };
      stored = await (resourceVersion ? api.replace(ConfigMaps, object) : api.create(ConfigMaps, object));
    } else if (resourceVersion) await api.delete(ConfigMaps, REF, { resourceVersion });
    this.workloads = workloads;
    this.resourceVersion = stored?.metadata?.resourceVersion;
    return true;
  }
}

const missingFrom = ({ evictions }: WorkloadEvictions, other: WorkloadEvictions) =>
  other.evictions.filter(({ pod }) => !evictions.some((own) => own.pod === pod));

/** Adds entries that were made from an earlier read. One that has gained evictions since knows their successors best. */
export function withUnasked(stored: StoredEvictions, unasked: StoredEvictions): StoredEvictions {
  const merge = (entry: WorkloadEvictions, latest = entry): WorkloadEvictions =>
    missingFrom(entry, latest).length > 0
      ? { ...latest, evictions: [...latest.evictions, ...missingFrom(latest, entry)] }
      : entry;
  const merged = Object.entries(unasked).map(
    ([workload, entry]) => [workload, merge(entry, stored[workload])] as const,
  );
  return merged.length > 0 ? { ...stored, ...Object.fromEntries(merged) } : stored;
}

function decode(stored: V1ConfigMap): StoredEvictions {
  if (Number(stored.data?.format) > FORMAT) {
    throw new Error(
      `The ConfigMap ${keyOf(stored)} has format ${stored.data?.format}, from a newer Muster; upgrade the package.`,
    );
  }
  try {
    return JSON.parse(gunzipSync(Buffer.from(stored.binaryData?.[KEY] ?? "", "base64")).toString()) as StoredEvictions;
  } catch (cause) {
    throw new Error(`The ConfigMap ${keyOf(stored)} is damaged; delete it and run again.`, { cause });
  }
}
