import type { TrackedMachine } from "../model/machine.js";
import type { Step } from "../plan/types.js";
import type { Run } from "../pool/run.js";
import { markNode } from "./nodeWrites.js";
import { withDrainedNode } from "./cordonAndDrain.js";

/** Puts a new `NoExecute` taint on a Node once the pods that it would evict run elsewhere. */
export async function taintMachine(run: Run, member: TrackedMachine, step: Step): Promise<void> {
  await withDrainedNode(run, member, step, () => markNode(run, member, {}, { declare: true, drained: true }));
}
