import { isReady } from "../../kube/nodes.js";
import type { TrackedMachine } from "../model/machine.js";
import type { Step } from "../plan/types.js";
import { withDrainedNode } from "./cordonAndDrain.js";
import { markNode, watchNode } from "./node.js";
import type { Run } from "./rolloutState.js";
import { setStatus } from "./steps.js";

const POLL_MS = 1000;

/** Moves what can move off an interrupted machine that is kept for its local volume, and leaves its end to the platform. */
export async function evacuateMachine(run: Run, machine: TrackedMachine, step: Step): Promise<void> {
  const { config, services, rollout } = run;
  const { name, observed, activity } = machine;
  activity.isEvacuated = true;
  await withDrainedNode(run, machine, step, async () => {
    setStatus(rollout, machine, `waiting for the platform to stop ${name}`);
    const until = services.clock.now() + config.spec.drain.timeout;
    const isOver = () => !isReady(observed.node) || observed.notice?.kind !== "interruption";
    await watchNode(run, machine, { until, signal: rollout.halted, pollMs: POLL_MS }, isOver);
    await markNode(run, machine, { ...activity.marks, draining: false });
  });
}
