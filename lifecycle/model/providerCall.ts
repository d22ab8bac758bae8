import { formatDuration } from "../../inputs/fields.js";
import { type Clock, sleep, withDeadline } from "../../support/clock.js";
import type { KubeApi } from "../../kube/api.js";

const MOST_THROTTLED_TRIES = 10;
const LONGEST_PAUSE_MS = 30_000;
export const READ_TIMEOUT_MS = 120_000;
export const WRITE_TIMEOUT_MS = 1_200_000;

type Scope = { clock: Clock; signal: AbortSignal };

function fieldOf(error: unknown, key: string): unknown {
  return typeof error === "object" && error !== null ? Reflect.get(error, key) : undefined;
}

export const isNoCapacity = (error: unknown): boolean => fieldOf(error, "code") === "NoCapacity";

/** Calls a provider, backing off while it is throttled, and stops waiting for one that ignores its signal. */
export function callProvider<T>(
  scope: Scope,
  timeoutMs: number,
  call: (signal: AbortSignal) => Promise<T>,
): Promise<T> {
  const timedOut = () => new Error(`the provider did not finish within ${formatDuration(timeoutMs)}`);
  return withDeadline(scope, timeoutMs, timedOut, (signal) => backingOff({ clock: scope.clock, signal }, call));
}

/** Changes a machine only while the run holds its lease, which a process that was suspended may have lost. */
export function changeMachine(
  scope: Scope & { api: KubeApi },
  change: (signal: AbortSignal) => Promise<void>,
): Promise<void> {
  return callProvider(scope, WRITE_TIMEOUT_MS, (signal) => scope.api.awaitGuards().then(() => change(signal)));
}

export async function backingOff<T>({ clock, signal }: Scope, call: (signal: AbortSignal) => Promise<T>): Promise<T> {
  for (let tries = 1; ; tries++) {
    try {
      return await call(signal);
    } catch (error) {
      if (fieldOf(error, "code") !== "Throttled" || tries === MOST_THROTTLED_TRIES) throw error;
      const asked = fieldOf(error, "retryAfterMs");
      const pause = typeof asked === "number" ? asked : Math.min(250 * 2 ** tries, LONGEST_PAUSE_MS);
      await sleep(clock, pause, signal);
    }
  }
}
