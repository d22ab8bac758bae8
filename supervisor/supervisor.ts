import type { Stack } from "@pulumi/pulumi/automation";
import { PoolBusy, Preempted } from "../lifecycle/state/locks.js";
import { LeaseLost } from "../lifecycle/state/record.js";
import type { Stored } from "../resources/handler.js";
import { realWorld } from "../resources/pool/connect.js";
import { supervisePool } from "../resources/pool/repair.js";
import { sleep, systemClock } from "../support/clock.js";
import { type Log, messageOf } from "../support/log.js";
import type { SuperviseOptions, SupervisorEvent } from "./index.js";
import { readStackPools, type StackPools } from "./stackPools.js";

const LONGEST_BACK_OFF_MS = 900_000;

/** Checks the pools concurrently, so that one long repair delays no other pool. */
export class Supervisor {
  private readonly broken = new AbortController();
  private readonly signal: AbortSignal;
  private readonly working = new Map<string, Promise<void>>();
  /** By pool, or for the stack itself under `undefined`. */
  private readonly backOffs = new Map<string | undefined, { failures: number; until: number }>();

  constructor(
    private readonly stack: Stack,
    private readonly options: SuperviseOptions,
    private readonly intervalMs: number,
  ) {
    this.signal = AbortSignal.any([options.signal, this.broken.signal]);
  }

  async run(): Promise<void> {
    while (!this.signal.aborted) {
      await this.attempt(undefined, async () => {
        const read = await readStackPools(this.stack);
        for (const [pool, stored] of read.pools) {
          if (this.working.has(pool)) continue;
          const work = this.attempt(pool, () => this.look(pool, stored, read));
          this.working.set(
            pool,
            work.finally(() => this.working.delete(pool)),
          );
        }
      });
      await sleep(systemClock, this.intervalMs, this.signal).catch(() => {});
    }
    await Promise.all(this.working.values());
    this.broken.signal.throwIfAborted();
  }

  private async look(pool: string, stored: Stored, { folder, stackSetting }: StackPools): Promise<void> {
    const say = (level: "progress" | "info" | "warning") => (message: string) =>
      this.emit({ type: "log", pool, level, message });
    const log: Log = { progress: say("progress"), info: say("info"), warn: say("warning") };
    const operation = {
      signal: this.signal,
      log,
      componentUrn: pool,
      stackSetting,
      deployment: this,
      programRan: () => Promise.resolve(false),
      backend: () => undefined,
    };
    try {
      const onRepair = (reasons: string[]) => this.emit({ type: "repairing", pool, reasons });
      this.emit({ ...(await supervisePool(realWorld(folder), stored, operation, onRepair)), pool });
    } catch (error) {
      if (![Preempted, PoolBusy, LeaseLost].some((kind) => error instanceof kind)) throw error;
      this.emit({ type: "gaveWay", pool });
    }
  }

  /** Each failure in a row doubles the pause before the next attempt. */
  private async attempt(pool: string | undefined, work: () => Promise<void>): Promise<void> {
    const { failures = 0, until = 0 } = this.backOffs.get(pool) ?? {};
    if (this.signal.aborted || Date.now() < until) return;
    try {
      await work();
      this.backOffs.delete(pool);
    } catch (error) {
      if (this.signal.aborted) return;
      const retryInMs = Math.max(this.intervalMs, Math.min(this.intervalMs * 2 ** (failures + 1), LONGEST_BACK_OFF_MS));
      this.backOffs.set(pool, { failures: failures + 1, until: Date.now() + retryInMs });
      this.emit({ type: "failed", pool, message: messageOf(error), retryInMs });
    }
  }

  private emit(event: SupervisorEvent): void {
    try {
      this.options.onEvent?.(event);
    } catch (error) {
      this.broken.abort(error);
    }
  }
}
