import { nameOf } from "../../kube/kinds.js";
import { infoOf, type TrackedMachine } from "../model/machine.js";
import type { Step } from "../plan/types.js";
import type { Run } from "../pool/run.js";
import { minorsAhead, versionOf } from "../../support/versions.js";
import { type KubeletUpgrade, prepareUpgrade, upgradeKubelet } from "../upgrade/inPlace.js";
import { restartsUnderPods } from "./kubeletRestart.js";
import { markNode } from "./nodeWrites.js";
import { backingOff } from "../model/providerCall.js";
import { awaitSteady, requireHealth } from "./registration.js";
import { recordEvent, setStatus, step } from "./steps.js";
import { withDrainedNode } from "./cordonAndDrain.js";

const CORDON_TAINT = { key: "node.kubernetes.io/unschedulable", effect: "NoSchedule" };

/** Upgrades a kubelet where it runs. Pods stay through a patch, and leave first for another minor version. */
export async function upgradeMachine(run: Run, member: TrackedMachine, planned: Step): Promise<void> {
  const { api, nodes, clock, signal, spec } = run;
  const { node } = member;
  if (!node) return;
  const nodeName = nameOf(node);
  const { provider } = member.source;
  const onMachine = provider.run?.bind(provider, infoOf(run.owner, member));
  const order = (signal: AbortSignal): KubeletUpgrade => ({
    ...{ api, nodes, clock, signal },
    nodeName,
    version: spec.version,
    join: run.template.join,
    run:
      onMachine &&
      ((script, signal) =>
        backingOff({ clock, signal }, () => api.awaitGuards().then(() => onMachine(script, signal)))),
    image: spec.rollout.inPlaceImage,
    timeoutMs: spec.rollout.joinTimeout,
  });
  const upgrade = () =>
    step(member, "upgrade", signal, async () => {
      setStatus(run, member, `upgrading ${member.name} in place`);
      const taintsBefore = [...(member.node?.spec?.taints ?? []), CORDON_TAINT];
      member.entry.staged = true;
      await run.record.save(api);
      await upgradeKubelet(order(signal));
      await awaitSteady(run, member, clock.now() + spec.rollout.joinTimeout, signal, taintsBefore);
      await requireHealth(run, member, signal);
      member.fresh = run.canaryPassed = true;
      recordEvent(run, member, "Upgraded", `Upgraded in place: ${planned.reason}.`);
    });
  const isPatch = minorsAhead(spec.version, versionOf(node) ?? "") === 0;
  if (!isPatch || !(await restartsUnderPods(run, member, nodeName, upgrade))) {
    setStatus(run, member, `preparing the upgrade of ${member.name}`);
    await step(member, "upgrade", run.halted, () => prepareUpgrade(order(run.halted)));
    await withDrainedNode(run, member, planned, upgrade);
  }
  await markNode(run, member, {});
}
