// What the watches show is no ground for a decision during an API outage, or just after the process was suspended.
import { sleep } from "../../support/clock.js";
import type { Run } from "./rolloutState.js";

// Time for a watch that ended during a suspension to be opened again.
const CATCH_UP_MS = 1000;

export function hasFreshWatches({ services: { clock }, state, rollout }: Run): boolean {
  return (
    state.nodes.live && rollout.watchedPods?.pods.live !== false && clock.now() - rollout.resumedAt() >= CATCH_UP_MS
  );
}

export async function awaitFreshWatches(run: Run, signal: AbortSignal): Promise<void> {
  // After the process was suspended, its timers fire before it reads what the watches have brought.
  await sleep(run.services.clock, 0, signal);
  await run.services.api.awaitGuards();
  while (!hasFreshWatches(run)) {
    const ends = [run.state.nodes, run.rollout.watchedPods?.pods].flatMap((watch) => watch?.ended ?? []);
    await Promise.race([sleep(run.services.clock, CATCH_UP_MS / 4, signal), ...ends]);
  }
}

/** Returns a check that the watches are fresh, and that the process has not been suspended since this call. */
export function freshnessFromNow(run: Run): () => boolean {
  const resumedAt = run.rollout.resumedAt();
  return () => hasFreshWatches(run) && run.rollout.resumedAt() === resumedAt;
}
