import type { Member } from "../pool/member.js";
import type { Step } from "../pool/plan.js";
import type { Run } from "../pool/run.js";
import { markNode } from "./nodeWrites.js";
import { whileVacated } from "./vacate.js";

/** Puts a new `NoExecute` taint on a Node once the pods that it would evict run elsewhere. */
export async function taintMachine(run: Run, member: Member, step: Step): Promise<void> {
  await whileVacated(run, member, step, () => markNode(run, member, {}, { declare: true, drained: true }));
}
