import { nameOf } from "../kube/kinds.js";
import { infoOf, type Member } from "../pool/member.js";
import { versionOf } from "../pool/observe.js";
import type { Step } from "../pool/plan.js";
import type { Run } from "../pool/run.js";
import { minorsAhead } from "../pool/versions.js";
import { upgradeKubelet } from "../upgrade/inPlace.js";
import { markNode } from "./nodeWrites.js";
import { backingOff } from "./providerCall.js";
import { awaitSteady, requireHealth } from "./registration.js";
import { recordEvent, setStatus, step } from "./report.js";
import { whileVacated } from "./vacate.js";

/** Upgrades a kubelet where it runs. Pods stay through a patch, and leave first for another minor version. */
export async function upgradeMachine(run: Run, member: Member, { reason }: Step): Promise<void> {
  const { api, nodes, clock, signal, spec } = run;
  const { provider } = member.source;
  const onMachine = provider.run?.bind(provider, infoOf(run.owner, member));
  const upgrade = () =>
    step(member, "upgrade", signal, async () => {
      setStatus(run, member, `upgrading ${member.name} in place`);
      await upgradeKubelet({
        ...{ api, nodes, clock, signal },
        nodeName: nameOf(member.node ?? {}),
        version: spec.version,
        join: run.template.join,
        run: onMachine && ((script, signal) => backingOff({ clock, signal }, () => onMachine(script, signal))),
        image: spec.rollout.inPlaceImage,
        timeoutMs: spec.rollout.joinTimeout,
      });
      await awaitSteady(run, member, clock.now() + spec.rollout.joinTimeout, signal);
      await requireHealth(run, member, signal);
      member.fresh = run.proven = true;
      recordEvent(run, member, "Upgraded", `Upgraded in place: ${reason}.`);
    });
  if (minorsAhead(spec.version, versionOf(member.node) ?? "") === 0) await upgrade();
  else await whileVacated(run, member, reason, upgrade);
  await markNode(run, member, {});
}
