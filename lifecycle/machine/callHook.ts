import { formatDuration } from "../../inputs/fields.js";
import { withDeadline } from "../../support/clock.js";
import { messageOf } from "../../support/log.js";
import { nodeForHook } from "../model/hooks.js";
import { infoOf, type TrackedMachine } from "../model/machine.js";
import type { Run } from "../pool/run.js";
import { setStatus, step } from "./steps.js";

/** A hook gets as long as the step that it belongs to. */
export async function callHook(
  run: Run,
  member: TrackedMachine,
  name: "afterJoin" | "beforeDrain" | "afterDrain",
  signal: AbortSignal,
): Promise<void> {
  const hook = run.hooks[name];
  const { node } = member;
  if (!hook || !node) return;
  const timeoutMs = name === "afterJoin" ? run.spec.rollout.joinTimeout : run.spec.drain.timeout;
  const timedOut = () => new Error(`it did not finish within ${formatDuration(timeoutMs)}`);
  setStatus(run, member, `running hooks.${name} for ${member.name}`);
  await step(member, "hook", signal, () =>
    withDeadline({ clock: run.clock, signal }, timeoutMs, timedOut, (hookSignal) =>
      hook({ machine: infoOf(run.owner, member), node: nodeForHook(node), signal: hookSignal }),
    ).catch((error: unknown) => Promise.reject(new Error(`hooks.${name}: ${messageOf(error)}`))),
  );
}
