import type { V1Pod } from "@kubernetes/client-node";
import { keyOf, uidOf } from "../../kube/kinds.js";
import { isReady, isUnreachable } from "../../kube/nodes.js";
import { hasStatus } from "../../kube/transport.js";
import { messageOf } from "../../support/log.js";
import type { DrainSpec } from "../model/spec.js";
import { resolveAmount } from "../plan/limits.js";
import { displacedFrom, workloadOf } from "./controllers.js";
import { type DeploymentFacts, isOverQuota } from "./deployments.js";
import type { Evictions, Obstacle } from "./evictions.js";
import { isOpen } from "./moves.js";
import { STORING } from "./pacing.js";
import {
  awaitsAdoption,
  isActive,
  isDisplaced,
  isPinned,
  isPodReady,
  isTerminating,
  TEMPLATE_HASH,
  toleratesCordon,
} from "./podRules.js";
import { describeUnready, isServing } from "./podStatus.js";
import { displace, displacesPods, restore } from "./replaceFirst.js";
import { dependsOnHash } from "./revisionSelectors.js";
import type { DrainScope } from "./scope.js";
import type { Standing } from "./surgeLedger.js";
import type { Workloads } from "./workloads.js";

const RECHECK_MS = 500;
// Time for closed Nodes to open, for a new Node's taints to go, and for pods that started together to be Ready.
const PATIENCE_MS = 10_000;
const NOT_READY = "its replacement is not Ready yet";

/** For a preview: whether the pod's replacement would start before it is evicted, given room. */
export async function startsReplacementFirst(workloads: Workloads, spec: DrainSpec, pod: V1Pod): Promise<boolean> {
  const facts = displacesPods(spec) && isPodReady(pod) && (await workloads.deployments.factsOf(pod, spec));
  return !!facts && !whyEvictedFirst(workloads, pod, facts, isPinned(pod));
}

function whyEvictedFirst(workloads: Workloads, pod: V1Pod, facts: DeploymentFacts, isBound: boolean) {
  if (facts.whyUnsafe) return facts.whyUnsafe;
  const lost = workloads.budgetsOf(pod).find(({ spec }) => dependsOnHash(spec?.selector, pod));
  if (lost) return `PodDisruptionBudget ${keyOf(lost)} selects on ${TEMPLATE_HASH}`;
  if (facts.isSingle) return undefined;
  if (isBound) return "they can run on one Node only";
  return toleratesCordon(pod) ? "they tolerate the cordon, so a replacement may start on the same Node" : undefined;
}

/** A pod that this drain replaces first. */
interface Member {
  /** As it was in its ReplicaSet. */
  pod: V1Pod;
  workload: string;
  admittedAt: number;
  /** Since when its Deployment has had no room, or only as many Ready pods as before. */
  stalled?: { by: "room" | "degraded"; since: number };
}

/**
 * `drain.podSurge` and `drain.startReplacementFirst` for one drain: a pod is displaced from its ReplicaSet, and is
 * evicted only once its Deployment has enough Ready pods without it. Each pass calls `learn`, `hold` and `write`.
 */
export class PodSurge {
  private readonly members = new Map<string, Member>();
  /** The workloads whose pods this drain evicts first after all. */
  private readonly fallenBack = new Set<string>();
  private facts = new Map<string, DeploymentFacts | undefined>();
  private writes: (() => Promise<unknown>)[] = [];
  /** By UID, the resource version that was last patched. */
  private readonly patched = new Map<string, string | undefined>();

  constructor(
    private readonly scope: DrainScope,
    private readonly evictions: Evictions,
    private readonly wake: () => void,
  ) {}

  async learn(pods: V1Pod[]): Promise<void> {
    const { workloads, spec } = this.scope;
    const originals = pods.flatMap((pod) => this.members.get(uidOf(pod))?.pod ?? (this.mayBegin(pod) ? pod : []));
    const read = async (pod: V1Pod) => {
      const { length } = workloads.podsOf(workloadOf(pod) ?? "").filter(isActive);
      const standing = { podCount: length, isDisplaced: this.members.has(uidOf(pod)) };
      return [uidOf(pod), await workloads.deployments.factsOf(pod, spec, standing)] as const;
    };
    this.facts = new Map(await Promise.all(originals.map(read)));
  }

  /** Why the pod must not be evicted yet. */
  hold(pod: V1Pod): Obstacle | undefined {
    const reason = this.evictions.wasEvicted(pod) ? undefined : this.whyHeld(pod);
    return reason ? { pod, reason, retryAt: this.scope.clock.now() + RECHECK_MS } : undefined;
  }

  /** Sends the patches that `hold` has decided on. */
  async write(): Promise<void> {
    const writes = this.writes.splice(0).map((write) => write());
    // None may still be under way when a failed run restores the pods.
    await Promise.allSettled(writes);
    await Promise.all(writes);
  }

  end(): void {
    for (const { pod } of this.members.values()) this.dismiss(pod);
  }

  private mayBegin(pod: V1Pod): boolean {
    const { spec, clock } = this.scope;
    if (!displacesPods(spec) || this.fallenBack.has(workloadOf(pod) ?? "")) return false;
    return isServing(pod, clock.now()) && isReady(this.scope.node()) && !this.scope.noWorkersRemain();
  }

  private whyHeld(pod: V1Pod): string | undefined {
    const member = this.members.get(uidOf(pod));
    const facts = this.facts.get(uidOf(pod));
    if (!member && this.isHandingBack(workloadOf(pod))) return "its ReplicaSet is taking its displaced pods back";
    if (!this.facts.has(uidOf(pod)) && !isDisplaced(pod) && this.mayBegin(pod)) return "its Node has just become Ready";
    if (!isDisplaced(pod)) return facts || member ? this.begin(pod, facts) : undefined;
    if (member) return facts && this.awaitReplacement(pod, member, facts);
    if (!displacesPods(this.scope.spec)) return undefined;
    this.patch(pod, async () => {
      await this.evictions.settled();
      if (!this.evictions.wasEvicted(pod)) await restore(this.scope.api, pod);
    });
    return "it is being handed back to its ReplicaSet";
  }

  /** Until then the ReplicaSet has successors that it is about to delete, and that no eviction must count on. */
  private isHandingBack(workload: string | undefined): boolean {
    const { workloads, nodeName, spec } = this.scope;
    const isOut = (pod: V1Pod) =>
      !isTerminating(pod) && !this.members.has(uidOf(pod)) && (displacedFrom(pod) === workload || awaitsAdoption(pod));
    return !!workload && displacesPods(spec) && workloads.podsOn(nodeName).some(isOut);
  }

  private begin(pod: V1Pod, facts: DeploymentFacts | undefined): string | undefined {
    const { api, owner, workloads, disruptions, spec, clock } = this.scope;
    const workload = workloadOf(pod);
    if (!workload || !facts || !this.mayBegin(pod)) return void this.dismiss(pod);
    const whyUnsafe = whyEvictedFirst(workloads, pod, facts, this.scope.isBound(pod));
    if (whyUnsafe) return void this.fallBack(workload, whyUnsafe);

    if (!this.members.has(uidOf(pod))) {
      const limit = Math.max(1, resolveAmount(spec.podSurge, facts.replicas, Math.ceil));
      const isAdmitted = workloads.surgeOf(workload).admit(this.scope, pod, limit);
      if (!isAdmitted) return `${workload} has as many extra pods as drain.podSurge allows`;
      this.members.set(uidOf(pod), { pod, workload, admittedAt: clock.now() });
    }
    // Its successor is followed only if the move is stored while the pod still belongs to its workload.
    const request = { pod, paced: false, bound: this.scope.isBound(pod), wake: this.wake };
    if (disruptions && disruptions.request(request) !== "granted") return STORING;
    this.patch(pod, () =>
      displace(api, owner, pod, facts.reference).catch((error: unknown) => {
        if (facts.isSingle || !hasStatus(error, 400, 403, 422)) throw error;
        this.patched.delete(uidOf(pod));
        this.fallBack(workload, `${keyOf(pod)} cannot be patched: ${messageOf(error)}`);
        this.wake();
      }),
    );
    return NOT_READY;
  }

  private awaitReplacement(pod: V1Pod, member: Member, facts: DeploymentFacts): string | undefined {
    const { workloads, nodeName } = this.scope;
    const ledger = workloads.surgeOf(member.workload);
    const standing = ledger.without(this.scope, pod, facts.isSingle ? nodeName : undefined);
    const isMoot = !isPodReady(pod) || isUnreachable(this.scope.node()) || this.scope.noWorkersRemain();
    if (isMoot || standing.ready >= facts.replicas) return void ledger.noteLeaving(pod);
    if (facts.isSingle) return NOT_READY;

    if (standing.ready >= standing.readyBefore && !standing.roomless) {
      if (!ledger.isDegraded && !this.hasStalled(member, "degraded")) return NOT_READY;
      ledger.isDegraded = true;
      const warning = `${member.workload} cannot get all its replicas Ready, so a pod is evicted once as many are Ready as before.`;
      this.warn(member.workload, warning);
      this.scope.disruptions?.settle(member.pod);
      return void ledger.noteLeaving(pod);
    }
    const why = this.whyGiveUp(member, standing, facts);
    if (why) this.fallBack(member.workload, why.cause, why.detail);
    return facts.replicaFailure ? `its replacement cannot be created: ${facts.replicaFailure}` : NOT_READY;
  }

  /** A replacement that is scheduled and does not start is no reason: eviction would only take the workload down. */
  private whyGiveUp(member: Member, { roomless }: Standing, { replicaFailure }: DeploymentFacts) {
    const { clock, spec, disruptions, removesAllCapacity } = this.scope;
    if (removesAllCapacity && clock.now() - member.admittedAt >= spec.timeout / 4) {
      return { cause: "a replacement is not Ready, and the pool is to have no machines" };
    }
    const moves = roomless && disruptions?.movesOf(member.workload).filter(isOpen);
    if (
      !(roomless ?? (replicaFailure && isOverQuota(replicaFailure))) ||
      (moves && this.scope.onNoRoom(moves) === "waitForMachine")
    ) {
      return (member.stalled = undefined);
    }
    if (!this.hasStalled(member, "room")) return undefined;
    return { cause: "a replacement has no room", detail: roomless ? describeUnready(roomless) : replicaFailure };
  }

  private hasStalled(member: Member, by: "room" | "degraded"): boolean {
    const { clock, spec } = this.scope;
    if (member.stalled?.by !== by) member.stalled = { by, since: clock.now() };
    return clock.now() - member.stalled.since >= Math.min(PATIENCE_MS, spec.timeout / 8);
  }

  /** The next pass restores the workload's displaced pods, and from then on they are evicted like any others. */
  private fallBack(workload: string, cause: string, detail?: string): void {
    this.fallenBack.add(workload);
    for (const member of this.members.values()) if (member.workload === workload) this.dismiss(member.pod);
    this.warn(workload, `Pods of ${workload} are evicted before their replacements start, since ${cause}.`, detail);
  }

  private dismiss(pod: V1Pod): void {
    const member = this.members.get(uidOf(pod));
    if (!member || this.evictions.wasEvicted(pod)) return;
    this.members.delete(uidOf(pod));
    this.scope.workloads.surgeOf(member.workload).dismiss(pod, this.patched.get(uidOf(pod)));
    this.scope.disruptions?.withdraw(pod);
  }

  private warn(workload: string, warning: string, detail?: string): void {
    const { warnings } = this.scope.workloads.surgeOf(workload);
    if (!warnings.has(warning)) this.scope.log.warn(detail ? `${warning}\n  ${detail}` : warning);
    warnings.add(warning);
  }

  /** A patch applies to one version of the pod, so the watch brings news whether or not it succeeds. */
  private patch(pod: V1Pod, write: () => Promise<unknown>): void {
    const version = pod.metadata?.resourceVersion;
    if (this.patched.get(uidOf(pod)) !== version) this.writes.push(write);
    this.patched.set(uidOf(pod), version);
  }
}
