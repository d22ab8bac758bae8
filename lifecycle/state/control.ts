// What operators and the autoscaler ask of a pool. It is apart from the record, which only the lease's holder writes.
import type { V1ConfigMap } from "@kubernetes/client-node";
import { z } from "zod";
import type { KubeApi } from "../../kube/api.js";
import { ConfigMaps, SYSTEM_NAMESPACE } from "../../kube/kinds.js";
import { notifyHolder } from "../../kube/lease.js";
import { ignoring } from "../../kube/transport.js";
import { limiter } from "../../support/concurrency.js";
import { randomText } from "../../support/identifiers.js";
import { LABEL } from "../model/labels.js";
import { recordName } from "./record.js";

const FORMAT = 1;
const KEY = "control.json";

const controlData = z.looseObject({
  /** When `muster pause` was run. */
  paused: z.number().optional(),
  /** When `muster abort` was last run. The record says whether an `up` has run since. */
  aborted: z.number().optional(),
  /** The autoscaler's sizes, by zone, or under "" for the whole pool. Their sum is the pool's size. */
  sizes: z.record(z.string(), z.int().min(0)).optional(),
  /** The machines that it wants deleted, each with its `requestedAt`, since a host's name is used again. */
  removals: z.record(z.string(), z.number()).optional(),
});
export type ControlData = z.output<typeof controlData>;

export const controlName = (owner: string): string => `muster-control-${owner}`;
const refOf = (owner: string) => ({ namespace: SYSTEM_NAMESPACE, name: controlName(owner) });

export function decodeControl(stored: V1ConfigMap | undefined): ControlData {
  if (!stored) return {};
  const name = `The ConfigMap ${SYSTEM_NAMESPACE}/${stored.metadata?.name}`;
  if (Number(stored.data?.format) > FORMAT) {
    throw new Error(`${name} has format ${stored.data?.format}, from a newer Muster; upgrade the package.`);
  }
  try {
    return controlData.parse(JSON.parse(stored.data?.[KEY] ?? ""));
  } catch (cause) {
    throw new Error(
      `${name} is damaged. Deleting it ends a pause, and an autoscaled pool then keeps its present size.`,
      { cause },
    );
  }
}

/** One run's view of the control. */
export class PoolControl {
  data: ControlData = {};
  /** Called at each read but the first. */
  onChange: (before: ControlData) => void = () => {};
  private isRead = false;
  private readonly inTurn = limiter(1);

  constructor(private readonly owner: string) {}

  refresh(api: KubeApi): Promise<this> {
    return this.inTurn(async () => {
      this.take(decodeControl(await api.get(ConfigMaps, refOf(this.owner))));
      return this;
    });
  }

  /** `edit` may be called more than once, and may throw to change nothing. */
  update(api: KubeApi, edit: (data: ControlData) => ControlData): Promise<ControlData> {
    const ref = refOf(this.owner);
    return this.inTurn(async () => {
      for (;;) {
        const stored = await api.get(ConfigMaps, ref);
        const data = edit(decodeControl(stored));
        const { resourceVersion } = stored?.metadata ?? {};
        const object = {
          metadata: { ...ref, labels: { [LABEL.pool]: this.owner }, resourceVersion },
          data: { format: `${FORMAT}`, [KEY]: JSON.stringify(data) },
        };
        const write = stored ? api.replace(ConfigMaps, object).catch(ignoring(404)) : api.create(ConfigMaps, object);
        if (await write.catch(ignoring(409))) return this.take(data);
      }
    });
  }

  remove(api: KubeApi): Promise<void> {
    return api.delete(ConfigMaps, refOf(this.owner));
  }

  private take(data: ControlData): ControlData {
    const before = this.data;
    this.data = data;
    if (this.isRead) this.onChange(before);
    this.isRead = true;
    return data;
  }
}

/** Changes the control from outside a run. A run that is at work reads it again when it next renews its lease. */
export async function changeControl(
  api: KubeApi,
  owner: string,
  edit: (data: ControlData) => ControlData,
): Promise<ControlData> {
  const data = await new PoolControl(owner).update(api, edit);
  await notifyHolder(api, recordName(owner), randomText(8));
  return data;
}

/** Whether `muster abort` was run after the last `pulumi up` began. */
export function wasAborted({ aborted }: ControlData, { abortSeen }: { abortSeen?: number }): boolean {
  return aborted !== undefined && aborted !== abortSeen;
}
