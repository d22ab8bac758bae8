import { setFlagsFromString } from "node:v8";

const LARGE_POOL = 500;

/**
 * Under a large cluster's stream of events, Node 24 lets its space for short-lived objects grow past 130 MB, four times
 * Node 22's. Pulumi starts this process, so the flag cannot go on a command line; it is set only where it was tried.
 */
export function limitHeapFor(poolSize: unknown): void {
  if (Number(poolSize) >= LARGE_POOL && process.versions.node.startsWith("24.")) {
    setFlagsFromString("--semi-space-growth-factor=1");
  }
}
