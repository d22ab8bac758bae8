import type { V1Node, V1Pod } from "@kubernetes/client-node";
import { formatDuration } from "../../inputs/fields.js";
import { nameOf, timeOf, uidOf } from "../../kube/kinds.js";
import { describeReadiness, hasTaint, isReady, versionOf } from "../../kube/nodes.js";
import { sleep } from "../../support/clock.js";
import { messageOf } from "../../support/log.js";
import { isDaemon, isPodReady } from "../drain/podRules.js";
import { JOINING_TAINT } from "../model/labels.js";
import { infoOf, type TrackedMachine } from "../model/machine.js";
import { isPatching } from "../model/nodeState.js";
import { lacksPatch, PATCH_ANNOTATION, patchId } from "../model/patch.js";
import { changeMachine } from "../model/providerCall.js";
import type { PatchSpec } from "../model/spec.js";
import type { Step } from "../plan/types.js";
import { deliver } from "../upgrade/inPlace.js";
import { type PatchOrder, type PatchReport, patchScript, readReport } from "../upgrade/patchScript.js";
import { CannotStart } from "../upgrade/privilegedPod.js";
import { withDrainedNode } from "./cordonAndDrain.js";
import { cancelDrain } from "./drainScope.js";
import { awaitFreshWatches } from "./freshness.js";
import { requireHealth } from "./initialization.js";
import { markNode, watchNode } from "./node.js";
import { awaitBackInService, noteBaseline, passBaseline, requireEarlierChanges } from "./baseline.js";
import { watchRegistered } from "./registration.js";
import type { Run } from "./rolloutState.js";
import { soakInService } from "./soak.js";
import { DrainCancelled, recordEvent, runStep, setStatus, unlessSuspended } from "./steps.js";
import { hasNoPlaceForScript, upgradeOrder } from "./upgrade.js";

const RESEND_MS = 5000;
const POLL_MS = 500;
const POD_STATUS_LAG_MS = 30_000;

const bootOf = (node: V1Node | undefined) => node?.status?.nodeInfo?.bootID;

/** The machine has said that the order failed, so nothing of it still runs. */
class OrderFailed extends Error {}

/** Drains a machine, patches it and puts it back into service. It also finishes what an interrupted run began. */
export async function patchMachine(run: Run, machine: TrackedMachine, step: Step): Promise<void> {
  const { config, services, state, rollout } = run;
  const { name, stored, observed, activity } = machine;
  const { signal } = services;
  if (!observed.node) return;
  const patch = step.cause === "patch" ? config.spec.patch : undefined;
  const patcher = new Patcher(run, machine, nameOf(observed.node), signal);
  if (!patch) {
    await keepingCordon(run, machine, () => patcher.awaitIdle());
    return markNode(run, machine, { patching: false });
  }
  if (!isPatching(observed.node)) await requireEarlierChanges(run, "patch");
  if (!isPatching(observed.node) && !hasNoPlaceForScript(machine, await state.workloads())) {
    setStatus(rollout, machine, `preparing the patch of ${name}`);
    await runStep(machine, "patch", signal, () => patcher.check(patch));
  }
  const isPatched = await withDrainedNode(run, machine, step, async () => {
    await noteBaseline(run, machine);
    stored.staged = stored.patchTried = true;
    await state.record.save(services.api);
    await markNode(run, machine, { ...activity.marks, patching: true }, { annotations: { [PATCH_ANNOTATION]: null } });
    await keepingCordon(run, machine, () => patcher.apply(patch, () => requireCordon(run, machine)));
    // From here on a failure uncordons it.
    await markNode(run, machine, { ...activity.marks, patching: false });
    await runStep(machine, "patch", signal, async () => {
      await awaitBackInService(run, machine, signal);
      await requireHealth(run, machine, signal);
    });
    await markNode(run, machine, {}, { annotations: { [PATCH_ANNOTATION]: patchId(patch) } });
  });
  if (!isPatched) return;
  stored.patchTried = undefined;
  await passBaseline(run, machine);
  activity.isNew = true;
  recordEvent(run, machine, "Patched", `Patched: ${step.reason}.`);
  await soakInService(run, machine, step);
}

/** A script may run for minutes. If pods can have come back meanwhile, the next plan drains the Node again. */
async function requireCordon(run: Run, machine: TrackedMachine): Promise<void> {
  await awaitFreshWatches(run, run.services.signal);
  const { node } = machine.observed;
  if (node && !node.spec?.unschedulable) cancelDrain(machine, "it was put back into service before its reboot");
}

/** Runs the patch while `muster/joining` still keeps pods off. A Node without that taint is patched after a drain. */
export async function patchNewMachine(run: Run, machine: TrackedMachine, until: number, signal: AbortSignal) {
  const { patch } = run.config.spec;
  if (!patch || !(await watchRegistered(run, machine, { until, signal }, (node) => !!versionOf(node)))) return false;
  const { node } = machine.observed;
  if (!node || !lacksPatch(node, patch) || !hasTaint(node, JOINING_TAINT.key)) return false;
  await runStep(machine, "patch", signal, () => new Patcher(run, machine, nameOf(node), signal).apply(patch));
  await markNode(run, machine, {}, { annotations: { [PATCH_ANNOTATION]: patchId(patch) } });
  return true;
}

/** A Node whose script may still run, or whose reboot may still come, must take no pods, whatever ends the run. */
async function keepingCordon(run: Run, machine: TrackedMachine, work: () => Promise<void>): Promise<void> {
  const { signal, log } = run.services;
  const { name, observed, activity } = machine;
  await runStep(machine, "patch", signal, async () => {
    try {
      await work();
    } catch (error) {
      // One that has stayed down for this long is left to repair.
      const hasEnded = error instanceof OrderFailed || error instanceof DrainCancelled;
      const isOver = !signal.aborted && (hasEnded || !isReady(observed.node));
      if (isOver) await markNode(run, machine, { ...activity.marks, patching: false });
      else log.warn(`${name} stays cordoned, since its patch may still be under way. The next run finishes it.`);
      throw error;
    }
  });
}

/** Sends one machine its orders. Each of them can be repeated. */
class Patcher {
  private readonly attempt: string;

  constructor(
    private readonly run: Run,
    private readonly machine: TrackedMachine,
    private readonly nodeName: string,
    private readonly signal: AbortSignal,
  ) {
    this.attempt = run.services.randomText(12);
  }

  /** Before the drain: whether a script can be run there at all. */
  async check(patch: PatchSpec): Promise<void> {
    const { hasSystemd } = await this.send("report", patch);
    if (patch.reboot && !hasSystemd && !this.machine.observed.via.provider.restart)
      throw new Error("it has no systemd, and its provider cannot restart it, so patch.reboot cannot work");
  }

  async apply(patch: PatchSpec, beforeReboot?: () => Promise<void>): Promise<void> {
    const { name, observed } = this.machine;
    setStatus(this.run.rollout, this.machine, `patching ${name}`);
    const { boot, patchedIn, hasSystemd } = await this.insist("run_patch", patch);
    if (!patch.reboot) return;
    setStatus(this.run.rollout, this.machine, `rebooting ${name}`);
    if (patchedIn !== boot) return this.awaitBoot((reported) => reported !== patchedIn);
    const before = bootOf(observed.node);
    const daemons = await this.readyDaemons();
    await beforeReboot?.();
    // A machine that is going down cannot answer, so only its Node tells whether the order arrived.
    const failure = await (hasSystemd ? this.send("reboot_once", patch) : this.restart()).then(
      () => undefined,
      (error: unknown) => (this.signal.throwIfAborted(), messageOf(error)),
    );
    await this.awaitBoot((reported) => reported !== before && reported !== boot, failure);
    await this.awaitFreshStatus(daemons);
  }

  /** Waits for a script or a reboot that is under way, and starts neither. */
  async awaitIdle(): Promise<void> {
    setStatus(this.run.rollout, this.machine, `waiting for the interrupted patch of ${this.machine.name}`);
    const { rebootedFrom } = await this.insist("report");
    if (rebootedFrom) await this.awaitBoot((reported) => reported !== rebootedFrom);
  }

  private async send(action: PatchOrder["action"], patch?: PatchSpec): Promise<PatchReport> {
    const { run, machine, nodeName, signal, attempt } = this;
    const delivery = upgradeOrder(run, machine, nodeName, signal);
    const patienceSeconds = Math.ceil(delivery.timeoutMs / 1000);
    const order = { action, patch, attempt, nodeName, patienceSeconds, version: delivery.version };
    const { succeeded, log } = await deliver(delivery, patchScript(order));
    if (!succeeded) throw new OrderFailed(`its output ends:\n  ${log.replaceAll("\n", "\n  ")}\n`);
    return readReport(log);
  }

  /** The machine may be in the reboot that an interrupted run ordered, or its script may have restarted the network. */
  private async insist(action: PatchOrder["action"], patch?: PatchSpec): Promise<PatchReport> {
    const { clock } = this.run.services;
    const until = clock.now() + this.run.config.spec.rollout.joinTimeout;
    for (; ; await sleep(clock, RESEND_MS, this.signal)) {
      try {
        return await this.send(action, patch);
      } catch (error) {
        if (error instanceof OrderFailed || error instanceof CannotStart || clock.now() >= until) throw error;
      }
    }
  }

  private restart(): Promise<void> {
    const { config, services } = this.run;
    const { provider } = this.machine.observed.via;
    return changeMachine(services, async (signal) => provider.restart?.(infoOf(config.owner, this.machine), signal));
  }

  private awaitBoot(isLater: (boot: string) => boolean, failure?: string): Promise<void> {
    const { run, machine, signal } = this;
    const { joinTimeout } = run.config.spec.rollout;
    return unlessSuspended(run.rollout, signal, async () => {
      const options = { until: run.services.clock.now() + joinTimeout, signal };
      if (await watchNode(run, machine, options, (node) => !!bootOf(node) && isLater(bootOf(node) ?? ""))) return;
      const state = failure ?? describeReadiness(machine.observed.node);
      throw new Error(`its Node reported no new boot within ${formatDuration(joinTimeout)} of the reboot: ${state}`);
    });
  }

  /** By UID, since when each has been Ready. */
  private async readyDaemons(): Promise<Map<string, number | undefined>> {
    const since = ({ status }: V1Pod) =>
      timeOf(status?.conditions?.find(({ type }) => type === "Ready")?.lastTransitionTime);
    const pods = (await this.run.state.workloads()).podsOn(this.nodeName);
    return new Map(pods.filter((pod) => isDaemon(pod) && isPodReady(pod)).map((pod) => [uidOf(pod), since(pod)]));
  }

  /** After a quick reboot, pods look Ready until the new kubelet has reported on them. */
  private async awaitFreshStatus(before: Map<string, number | undefined>): Promise<void> {
    const { run, machine, signal } = this;
    const options = { until: run.services.clock.now() + POD_STATUS_LAG_MS, signal, pollMs: POLL_MS };
    const isFresh = async () =>
      [...(await this.readyDaemons())].every(([uid, since]) => !before.has(uid) || before.get(uid) !== since);
    await watchNode(run, machine, options, isFresh);
  }
}
