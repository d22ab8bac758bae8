import { z } from "zod";
import { ProviderError } from "../builtIn.js";
import { batched, type Lookup } from "../cloud/batch.js";
import { type Pace, pollUntil } from "../cloud/waiting.js";
import type { HetznerApi, Task } from "./api.js";
import { fault } from "./errors.js";

export const PACE: Pace = { firstMs: 2000, longestMs: 10_000 };
const BATCH_WINDOW_MS = 1000;
/** As many as Hetzner's own client asks for at once. */
const MOST_IDS = 25;

export const action = z.object({ id: z.number(), command: z.string(), status: z.string(), error: fault.nullish() });
export type Action = z.output<typeof action>;

/** Waits for Hetzner's asynchronous actions. The machines that wait at the same time share their requests. */
export class Actions {
  private readonly lookUp: Lookup<Action>;

  constructor(private readonly api: HetznerApi) {
    const read = async (ids: string[], signal: AbortSignal) => {
      const path = `actions?${ids.map((id) => `id=${id}`).join("&")}`;
      const task = { action: "read the progress of Hetzner's actions", signal };
      const { actions } = await api.call(task, "GET", path, z.object({ actions: z.array(action) }));
      return new Map(actions.map((found) => [`${found.id}`, found]));
    };
    this.lookUp = batched(BATCH_WINDOW_MS, read, MOST_IDS);
  }

  /** Resolves once all have succeeded, and rejects as soon as one has failed. */
  async complete(task: Task, actions: Action[]): Promise<void> {
    const refresh = async (known: Action) => {
      const found = known.status === "running" ? await this.lookUp(`${known.id}`, task.signal) : known;
      if (!found) throw new ProviderError(`Cannot ${task.action}: Hetzner has no action ${known.id}`, "Refused");
      return found;
    };
    let latest = actions;
    const probe = async () => {
      latest = await Promise.all(latest.map(refresh));
      const failed = latest.find(({ status }) => status === "error");
      if (!failed) return latest.every(({ status }) => status === "success") || undefined;
      const { code = "action_failed", message = "" } = failed.error ?? {};
      const error = this.api.errorFor(task, { code, message: `${failed.command} failed: ${message}` });
      // Asking again cannot change how an action ended.
      throw error.code === "Throttled" ? new ProviderError(error.message, "Refused") : error;
    };
    await pollUntil(probe, PACE, task.signal);
  }
}
