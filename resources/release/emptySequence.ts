import { randomBytes } from "node:crypto";
import { hasUnknowns } from "../../inputs/parse.js";
import { previewDropped } from "../../lifecycle/charts/preview/deletions.js";
import { sequenceOf } from "../../lifecycle/charts/release.js";
import type { Connection } from "../clusterIdentity.js";
import type { ResourceHandler } from "../handler.js";
import { withPresentAccess } from "./access.js";

const PATIENCE_MS = 2000;
const outputs = { format: 1 };

/**
 * Stands in a sequence that has no chart, and does nothing in the cluster. Its check is how the releases that are about
 * to be removed get their preview and the program's present credentials.
 */
export const handler: ResourceHandler = {
  outputKeys: ["format"],
  async check(inputs, operation) {
    if (hasUnknowns(inputs)) return [];
    const look = (connection: Connection) => previewDropped(connection, sequenceOf(operation.componentUrn), []);
    // If there is a release to remove, its delete says what is wrong with the cluster.
    await withPresentAccess(inputs, operation, look, PATIENCE_MS).catch(() => operation.signal.throwIfAborted());
    return [];
  },
  diff: () => Promise.resolve({ changes: false }),
  create: () => Promise.resolve({ id: randomBytes(8).toString("hex"), outputs }),
  read: () => Promise.resolve(outputs),
  update: () => Promise.resolve(outputs),
  delete: () => Promise.resolve(),
};
