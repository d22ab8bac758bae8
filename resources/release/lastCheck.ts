// Pulumi diffs a resource right after it has checked it, so an unchanged release need not be read twice.
import { isDeepStrictEqual } from "node:util";
import type { History } from "../../lifecycle/charts/history.js";
import type { ClusterTie } from "../clusterIdentity.js";
import type { Properties } from "../handler.js";

const FRESH_MS = 1000;

interface Deployed {
  tie: ClusterTie;
  history: History;
}

let last: { inputs: Properties; at: number; deployed: Deployed } | undefined;

/** The check has found the release deployed as these inputs want it. */
export function noteDeployed(inputs: Properties, deployed: Deployed): void {
  last = { inputs, at: performance.now(), deployed };
}

export function takeDeployed(inputs: Properties): Deployed | undefined {
  const taken = last;
  last = undefined;
  const isFresh = taken && performance.now() - taken.at < FRESH_MS && isDeepStrictEqual(taken.inputs, inputs);
  return isFresh ? taken.deployed : undefined;
}
