// Evictions outside a drain, of pods that do not start where they are.
import type { V1Pod } from "@kubernetes/client-node";
import type { KubeApi } from "../../kube/api.js";
import { keyOf, uidOf } from "../../kube/kinds.js";
import { sleep } from "../../support/clock.js";
import { workloadOf } from "./controllers.js";
import { requestEviction } from "./evictionApi.js";
import { isTerminating } from "./podRules.js";
import { hasStarted } from "./podStatus.js";
import type { SuccessorScope } from "./scope.js";

const ATTEMPTS = 3;
const WATCH_LAG_MS = 500;

/** Nothing paces this eviction, so a pod that has started meanwhile is left alone. Resolves to whether it went. */
export async function evictIfDown(api: KubeApi, scope: SuccessorScope, pod: V1Pod): Promise<boolean> {
  const { workloads, disruptions, clock, signal } = scope;
  for (let attempt = 0; attempt < ATTEMPTS; attempt++) {
    if (attempt > 0) await sleep(clock, WATCH_LAG_MS, signal);
    const current = workloads.pods.get(keyOf(pod));
    if (!current || uidOf(current) !== uidOf(pod) || isTerminating(current) || hasStarted(current, clock.now())) break;
    disruptions?.noteDown(workloadOf(pod) ?? "");
    const { resourceVersion } = current.metadata ?? {};
    const { outcome } = await requestEviction(api.with({ signal }), current, { resourceVersion });
    if (outcome !== "later") return outcome === "accepted";
  }
  return false;
}
