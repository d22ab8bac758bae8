// How a step on a machine reports: its errors, its progress, its Events and the user's hooks.
import { formatDuration } from "../../inputs/fields.js";
import { Events, nameOf, uidOf } from "../../kube/kinds.js";
import { isTransient, LoginError } from "../../kube/transport.js";
import { withDeadline } from "../../support/clock.js";
import { messageOf } from "../../support/log.js";
import { CheckFailed, CheckUnavailable } from "../checks/monitor.js";
import { nodeForHook } from "../model/hooks.js";
import { infoOf, type TrackedMachine } from "../model/machine.js";
import type { Cause } from "../plan/types.js";
import type { RolloutState, Run } from "./rolloutState.js";

export const REMEDIES = {
  create: "Fix the cause or revert the change, then run pulumi up again.",
  join:
    "Check that the image, version and join settings let a kubelet reach the API server, or raise " +
    "rollout.joinTimeout. Reverting the change works too.",
  drain:
    "Remove what blocks the drain and run again, or raise drain.timeout. With drain.force, pods left then are deleted.",
  workloads:
    "Give those pods machines that they can run on, or revert the change, then run pulumi up again. To continue without " +
    "them, set drain.awaitWorkloads to false.",
  delete: "It is drained and stays cordoned, since it may be half deleted. The next run deletes it.",
  hook: "Fix the hook or what it checks, then run again.",
  update: "Fix the cause or revert the change, then run pulumi up again.",
  upgrade: "Fix the cause or revert the version, then run pulumi up again.",
  patch: "Fix the script or the machine, then run pulumi up again.",
  takeOver: "Fix that, or remove takeOver, then run pulumi up again.",
  adopt: "The host was not disturbed. Fix the cause or take it off the list, then run pulumi up again.",
  release: "The host was not disturbed. The next run releases it.",
};

const API_REMEDY = "Run again once the API server answers and accepts the login.";

export type StepName = keyof typeof REMEDIES;

/** Names the machine, the step, the cause and the remedy. */
export class StepFailure extends Error {
  /** The API server or the login failed, which says nothing about the machine or its template. */
  readonly isOfApi: boolean;

  constructor(
    readonly machineName: string,
    readonly step: StepName,
    cause: unknown,
  ) {
    const reason = messageOf(cause).replace(/(?<![.\n])$/, ".");
    const separator = reason.endsWith("\n") ? "" : " ";
    const isOfApi = cause instanceof LoginError || isTransient(cause);
    const remedy = isOfApi && step !== "delete" ? API_REMEDY : REMEDIES[step];
    super(`Machine ${machineName} failed at step "${step}": ${reason}${separator}${remedy}`, { cause });
    this.isOfApi = isOfApi;
  }
}

/** What the pool's record may say of a failure. A provider's, a hook's or a script's words may hold a secret. */
export function storableMessage(error: unknown): string {
  const isStep = error instanceof StepFailure;
  if (
    error instanceof CheckFailed ||
    error instanceof CheckUnavailable ||
    (isStep && ["drain", "workloads"].includes(error.step))
  )
    return error.message.slice(0, 2000);
  if (isStep) return `Machine ${error.machineName} failed at step "${error.step}". The run's output has the cause.`;
  return error instanceof Error && error.cause ? storableMessage(error.cause) : "The run's output has the cause.";
}

/** Ends a drain that is no longer safe or wanted. It is no failure: the planner decides anew. */
export class DrainCancelled extends Error {}

/** Ends a wait, so that the next plan can drain a machine which the platform is about to take. */
export function giveWayToInterruption({ observed, activity }: TrackedMachine, cause: Cause): void {
  const isVoluntary = cause !== "interruption" && cause !== "lost" && cause !== "failedCanary";
  if (
    isVoluntary &&
    observed.notice?.kind === "interruption" &&
    ["delete", "upgrade", "patch"].includes(activity.action ?? "")
  )
    throw new DrainCancelled("the platform is about to take it");
}

/** Runs one step on a machine. Being stopped is not that step's failure. */
export async function runStep<T>(
  { name }: TrackedMachine,
  step: StepName,
  signal: AbortSignal,
  work: () => Promise<T>,
): Promise<T> {
  try {
    return await work();
  } catch (error) {
    signal.throwIfAborted();
    const isNamed = [StepFailure, DrainCancelled, CheckFailed, CheckUnavailable].some((kind) => error instanceof kind);
    throw isNamed ? error : new StepFailure(name, step, error);
  }
}

/** A wait that ran out while the process was suspended proves nothing, so it is begun again. */
export async function unlessSuspended<T>(
  rollout: RolloutState,
  signal: AbortSignal,
  wait: () => Promise<T>,
): Promise<T> {
  for (;;) {
    const resumedAt = rollout.resumedAt();
    try {
      return await wait();
    } catch (error) {
      if (signal.aborted || rollout.resumedAt() === resumedAt) throw error;
    }
  }
}

export function setStatus(rollout: RolloutState, { activity }: TrackedMachine, status: string): void {
  activity.status = status;
  rollout.onStatus();
}

/** Leaves a Kubernetes Event on the machine's Node. Nothing waits for it, and nothing fails without it. */
export function recordEvent(
  { services: { api, clock, randomText }, rollout: { background } }: Pick<Run, "services" | "rollout">,
  { observed: { node } }: TrackedMachine,
  reason: string,
  message: string,
  type = "Normal",
): void {
  if (!node) return;
  const now = new Date(clock.now());
  const event = {
    metadata: { name: `${nameOf(node).slice(0, 230)}.${randomText(12)}`, namespace: "default" },
    involvedObject: { apiVersion: "v1", kind: "Node", name: nameOf(node), uid: uidOf(node) },
    ...{ reason, type, message: message.slice(0, 1000), count: 1, firstTimestamp: now, lastTimestamp: now },
    source: { component: "muster" },
  };
  const written: Promise<unknown> = api
    .with({ retryTimeoutMs: 0 })
    .create(Events, event)
    .catch(() => {})
    .finally(() => background.delete(written));
  background.add(written);
}

/** A hook gets as long as the step that it belongs to. */
export async function callHook(
  { config: { hooks, spec, owner }, services: { clock }, rollout }: Omit<Run, "state">,
  machine: TrackedMachine,
  name: "afterJoin" | "beforeDrain" | "afterDrain",
  signal: AbortSignal,
): Promise<void> {
  const hook = hooks[name];
  const { node } = machine.observed;
  if (!hook || !node) return;
  const timeoutMs = name === "afterJoin" ? spec.rollout.joinTimeout : spec.drain.timeout;
  const timedOut = () => new Error(`it did not finish within ${formatDuration(timeoutMs)}`);
  setStatus(rollout, machine, `running hooks.${name} for ${machine.name}`);
  await runStep(machine, "hook", signal, () =>
    withDeadline({ clock, signal }, timeoutMs, timedOut, (hookSignal) =>
      hook({ machine: infoOf(owner, machine), node: nodeForHook(node), signal: hookSignal }),
    ).catch((error: unknown) => Promise.reject(new Error(`hooks.${name}: ${messageOf(error)}`))),
  );
}
