import type { Stack } from "@pulumi/pulumi/automation";
import { z } from "zod";
import { duration } from "../inputs/fields.js";
import { parseInputs } from "../inputs/parse.js";
import type { MachineStatus } from "../lifecycle/state/status.js";

/** `pool` is the URN of the `NodePool` or `Machine`. */
export type SupervisorEvent =
  /** Nothing needs repair. */
  | { type: "checked"; pool: string; machines: MachineStatus[] }
  | { type: "repairing"; pool: string; reasons: string[] }
  | { type: "repaired"; pool: string; machines: MachineStatus[] }
  /** Something may need repair, but it is not safe now. */
  | { type: "heldOff"; pool: string; reason: string }
  /** A `pulumi up` or `destroy` holds the pool's lease. */
  | { type: "gaveWay"; pool: string }
  | { type: "log"; pool: string; level: "progress" | "info" | "warning"; message: string }
  /** Without `pool`, the stack's state could not be read. */
  | { type: "failed"; pool?: string; message: string; retryInMs: number };

export interface SuperviseOptions {
  /** Stops the supervisor. A repair under way undoes its cordons first. */
  signal: AbortSignal;
  /** An error that this throws stops the supervisor, which then rejects with it. */
  onEvent?: (event: SupervisorEvent) => void;
  /** The time between checks, such as `"1m"`. Default: `"30s"`. */
  interval?: string;
}

const superviseOptions = z.strictObject({
  signal: z.instanceof(AbortSignal),
  onEvent: z.custom((value) => typeof value === "function", "expected a function").optional(),
  interval: duration()
    .refine((ms) => ms >= 1000, "expected at least 1s")
    .prefault("30s"),
});

/**
 * Keeps a stack's pools healthy until the signal aborts. It repairs from the inputs last applied and never runs the
 * program, so it cannot start a rollout that nobody applied.
 */
export async function supervise(stack: Stack, options: SuperviseOptions): Promise<void> {
  const { interval } = parseInputs(superviseOptions, options);
  const { Supervisor } = await import("./supervisor.js");
  await new Supervisor(stack, options, interval).run();
}
