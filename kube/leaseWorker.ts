// The thread that leaseKeeper.ts starts. It does nothing, and loads nothing, while the main thread's heartbeat goes on.
import { parentPort, workerData } from "node:worker_threads";
import type { KubeApi } from "./api.js";
import type { KeeperMessage } from "./leaseKeeper.js";

const CHECK_MS = 2000;

type Kept = NonNullable<KeeperMessage["lease"]> & { api?: KubeApi };

const heartbeats = workerData as Int32Array;
const leases = new Map<number, Kept>();
let seen = -1;

async function renew(kept: Kept): Promise<void> {
  const [{ connect }, { renewIfHeld }] = await Promise.all([import("./api.js"), import("./lease.js")]);
  kept.api ??= connect(kept.kubeconfig, { signal: new AbortController().signal, retryTimeoutMs: 0 });
  await renewIfHeld(kept.api, kept.name, kept.holder);
}

parentPort?.on("message", ({ id, lease }: KeeperMessage) => {
  leases.get(id)?.api?.close();
  if (lease) leases.set(id, lease);
  else leases.delete(id);
});

setInterval(() => {
  const isBlocked = Atomics.load(heartbeats, 0) === seen;
  seen = Atomics.load(heartbeats, 0);
  // A renewal that fails is tried again at the next check.
  if (isBlocked) for (const kept of leases.values()) renew(kept).catch(() => {});
}, CHECK_MS);
