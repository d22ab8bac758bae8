import { join } from "node:path";
import { Worker } from "node:worker_threads";
import type { Kubeconfig } from "./kubeconfig.js";
import type { LeaseKeeper } from "./lease.js";

const HEARTBEAT_MS = 500;

/** Without `lease`, the worker forgets the one with this id. */
export interface KeeperMessage {
  id: number;
  lease?: { kubeconfig: Kubeconfig; name: string; holder: string };
}

let worker: Worker | undefined;
let serial = 0;

function startWorker(): Worker {
  const heartbeats = new Int32Array(new SharedArrayBuffer(4));
  setInterval(() => Atomics.add(heartbeats, 0, 1), HEARTBEAT_MS).unref();
  const started = new Worker(join(__dirname, "leaseWorker.js"), { workerData: heartbeats, execArgv: [] });
  // Without the worker a blocked run loses its lease, which it notices before its next write.
  started.on("error", () => {}).unref();
  return started;
}

/** A hook or a custom provider may block this thread, as `execSync` does. Another thread renews the leases meanwhile. */
export function threadKeeper(kubeconfig: Kubeconfig): LeaseKeeper {
  return (name, holder) => {
    const id = serial++;
    const post = (message: KeeperMessage) => (worker ??= startWorker()).postMessage(message);
    post({ id, lease: { kubeconfig, name, holder } });
    return () => post({ id });
  };
}
