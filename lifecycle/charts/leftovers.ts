// Helm upgrades from the last deployed revision, so it does not know what a failed one has changed since.
import type { KubeObject } from "../../kube/kinds.js";
import { identityOf } from "./manifest.js";
import { fieldChanges, overlap } from "./preview/fieldChanges.js";

/** Whether an upgrade from `good` to `wanted` would keep an object or a field that only `failed` asked for. */
export function hasLeftovers(
  good: KubeObject[],
  failed: KubeObject[],
  wanted: KubeObject[],
  namespace: string,
): boolean {
  return failed.some((object) => {
    // A Job runs once, and is often named after its revision, so that even a plain retry drops it.
    if (object.kind === "Job") return false;
    const identity = identityOf(object, namespace);
    const [old, next] = [good, wanted].map((list) => list.find((each) => identityOf(each, namespace) === identity));
    if (!next) return !old;
    // Helm puts a changed field back only in the kinds that it knows, which those of a group without a dot all are.
    const isReset = !object.apiVersion?.includes(".");
    const overwritten = fieldChanges(old, next, true);
    return fieldChanges(old, object, true)
      .filter(({ before }) => before === undefined || !isReset)
      .some(({ path }) => !overwritten.some((change) => overlap(change.path, path)));
  });
}
