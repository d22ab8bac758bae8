// With `externalTrafficPolicy: Local`, a load balancer reaches a pod only through its own Node. To exclude that Node
// would cut the pod off while its PodDisruptionBudget still counts on it.
import type { V1Pod } from "@kubernetes/client-node";
import { Services } from "../../kube/kinds.js";
import { ignoring } from "../../kube/transport.js";
import { sleep } from "../../support/clock.js";
import { serviceSelects } from "../drain/budgets.js";
import { isPerNode, isUp } from "../drain/podRules.js";
import type { DrainScope } from "../drain/scope.js";
import type { TrackedMachine } from "../model/machine.js";
import { markNode } from "./node.js";
import type { Run } from "./rolloutState.js";

const SERVICES_FRESH_MS = 300_000;

/** Nothing where Muster may not list Services. */
export type EndpointTest = ((pod: V1Pod) => boolean) | undefined;

async function readLocalEndpoints({ services: { api, log } }: Run): Promise<EndpointTest> {
  const listed = await api.list(Services).catch(ignoring(403));
  if (!listed) {
    log.info(
      "Muster lacks the permission to list services, so a Node stays in load balancers until its pods are evicted.",
    );
    return undefined;
  }
  const local = listed.items.filter(({ spec }) => spec?.externalTrafficPolicy === "Local");
  return (pod) => local.some((service) => serviceSelects(service, pod));
}

/** Call ahead of a drain's last checks, since no request may come between them and its cordon. */
export const learnLocalEndpoints = (run: Run, maxAge = SERVICES_FRESH_MS): Promise<EndpointTest> =>
  run.rollout.localEndpoints.get("", maxAge, () => readLocalEndpoints(run));

/** Decides when a Node under drain leaves the load balancers. Call `end` when done with it. */
export class Exclusion {
  readonly end: () => void;
  private excludedAt: number | undefined;

  private constructor(
    private readonly run: Run,
    private readonly machine: TrackedMachine,
    private readonly scope: DrainScope,
    private readonly isEndpoint: EndpointTest,
  ) {
    this.end = scope.workloads.onPodsOf(scope.nodeName, () => {
      const { draining, staysBalanced } = machine.activity.marks;
      if (draining && staysBalanced && !this.isPutOff()) this.complete().catch(run.rollout.fail);
    });
  }

  static async of(run: Run, machine: TrackedMachine, scope: DrainScope): Promise<Exclusion> {
    return new Exclusion(run, machine, scope, await learnLocalEndpoints(run, Infinity));
  }

  /** Whether the Node has a pod to evict that is reached only through it. */
  isPutOff(): boolean {
    const { workloads, nodeName, isUrgent } = this.scope;
    // An interrupted machine goes whatever holds its drain, so a guess must not keep it a target.
    const isEndpoint = this.isEndpoint ?? (() => !isUrgent);
    return workloads.podsOn(nodeName).some((pod) => isUp(pod) && !isPerNode(pod) && isEndpoint(pod));
  }

  /** Call after each cordon. */
  noteCordon(): void {
    this.excludedAt = this.machine.activity.marks.staysBalanced ? undefined : this.scope.clock.now();
  }

  /** Excludes the Node now, whichever pods stay on it. */
  async complete(): Promise<void> {
    const { run, machine, scope } = this;
    if (this.excludedAt !== undefined) return;
    await markNode(run, machine, { ...machine.activity.marks, staysBalanced: false });
    this.excludedAt ??= scope.clock.now();
  }

  async awaitDelay(): Promise<void> {
    const { clock, spec, signal } = this.scope;
    const delay = (this.excludedAt ?? -Infinity) + spec.loadBalancerDelay - clock.now();
    if (delay <= 0) return;
    this.scope.onProgress("waiting for load balancers");
    await sleep(clock, delay, signal);
  }
}
