import { Events, nameOf, uidOf } from "../../kube/kinds.js";
import { messageOf } from "../../support/log.js";
import type { TrackedMachine } from "../model/machine.js";
import type { Run } from "../pool/run.js";

export const WAYS_OUT = {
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
};

export type StepName = keyof typeof WAYS_OUT;

/** Names the machine, the step, the cause and the way out. */
export class StepFailure extends Error {
  constructor(
    member: TrackedMachine,
    readonly step: StepName,
    cause: unknown,
  ) {
    const reason = messageOf(cause).replace(/(?<![.\n])$/, ".");
    super(
      `Machine ${member.name} failed at step "${step}": ${reason}${reason.endsWith("\n") ? "" : " "}${WAYS_OUT[step]}`,
      {
        cause,
      },
    );
  }
}

/** Ends a drain that is no longer safe or wanted. It is no failure: the planner decides anew. */
export class CalledOff extends Error {}

/** Runs one step on a machine. Being stopped is not that step's failure. */
export async function step<T>(
  member: TrackedMachine,
  name: StepName,
  signal: AbortSignal,
  work: () => Promise<T>,
): Promise<T> {
  try {
    return await work();
  } catch (error) {
    signal.throwIfAborted();
    throw error instanceof StepFailure || error instanceof CalledOff ? error : new StepFailure(member, name, error);
  }
}

export function setStatus(run: Run, member: TrackedMachine, status: string): void {
  member.status = status;
  run.onStatus();
}

/** Leaves a Kubernetes Event on the member's Node. Nothing waits for it, and nothing fails without it. */
export function recordEvent(
  run: Run,
  { node }: TrackedMachine,
  reason: string,
  message: string,
  type = "Normal",
): void {
  if (!node) return;
  const now = new Date(run.clock.now());
  const event = {
    metadata: { name: `${nameOf(node).slice(0, 230)}.${run.randomText(12)}`, namespace: "default" },
    involvedObject: { apiVersion: "v1", kind: "Node", name: nameOf(node), uid: uidOf(node) },
    ...{ reason, type, message: message.slice(0, 1000), count: 1, firstTimestamp: now, lastTimestamp: now },
    source: { component: "muster" },
  };
  const written: Promise<unknown> = run.api
    .with({ retryTimeoutMs: 0 })
    .create(Events, event)
    .catch(() => {})
    .finally(() => run.background.delete(written));
  run.background.add(written);
}
