import { isReady } from "../health/conditions.js";
import { isGone, type Member } from "../pool/member.js";
import type { Step } from "../pool/plan.js";
import type { Run } from "../pool/run.js";
import { wasAdmitted } from "./nodeState.js";
import { removeMachine } from "./removal.js";
import { recordEvent, step } from "./report.js";
import { emptyNode, whileVacated } from "./vacate.js";

/** Drains a machine where there is anything to drain, deletes it, and removes its Node. */
export async function retireMachine(run: Run, member: Member, { reason, repair }: Step): Promise<void> {
  const { entry, node } = member;
  const remove = () => {
    if (repair) run.record.data.repairs.push(run.clock.now());
    if (!isReady(member.node)) run.doubtfulNames.add(member.name);
    recordEvent(run, member, "Deleting", `Deleting the machine: ${reason}.`);
    return step(member, "delete", run.signal, () => removeMachine(run, member));
  };
  if (!node || isGone(member, run.clock.now())) return remove();
  if (entry.phase === "serving") return void (await whileVacated(run, member, reason, remove));
  // It never served, or has been drained before, but pods may have reached it all the same.
  const lives = entry.phase === "starting" || (member.listed && member.info?.state !== "deleting");
  if (lives && wasAdmitted(node)) await emptyNode(run, member, run.halted);
  return remove();
}
