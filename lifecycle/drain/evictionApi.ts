import type { V1Pod } from "@kubernetes/client-node";
import type { KubeApi, Removal } from "../../kube/api.js";
import { refOf, uidOf } from "../../kube/kinds.js";
import { KubeError } from "../../kube/transport.js";

export type Answer =
  /** The deletion has begun. The pod is gone only when its UID is. */
  | { outcome: "accepted" }
  /** Budgets stand in the way, so asking again makes sense when they change. */
  | { outcome: "budget"; message: string }
  /** Nothing that we watch will tell when to ask again. */
  | { outcome: "later"; message: string; afterMs?: number };

/** Asks for one pod's eviction, by UID, so that a successor under the same name is safe. */
export async function requestEviction(api: KubeApi, pod: V1Pod, terms: Omit<Removal, "uid"> = {}): Promise<Answer> {
  try {
    await api.evict(refOf(pod), { uid: uidOf(pod), ...terms });
    return { outcome: "accepted" };
  } catch (error) {
    if (!(error instanceof KubeError)) throw error;
    const { status, message, details } = error;
    const budget = error.causeOf("DisruptionBudget");
    if (budget !== undefined) return { outcome: "budget", message: budget };
    if (status === 500 && /more than one PodDisruptionBudget/.test(message)) return { outcome: "budget", message };
    if (status === 401 || (status === 403 && /cannot create resource/.test(message))) throw error;
    // After 404 or 409 the watch shows the pod gone or changed. If it does not, the conflict was over the budget's status.
    return { outcome: "later", message, afterMs: details?.retryAfterSeconds && details.retryAfterSeconds * 1000 };
  }
}
