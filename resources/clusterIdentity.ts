import { z } from "zod";
import { InputError, parseInputs } from "../inputs/parse.js";
import { connectOver, type KubeApi } from "../kube/api.js";
import { httpTransport } from "../kube/httpTransport.js";
import { clusterInputs, type Kubeconfig, loadKubeconfig } from "../kube/kubeconfig.js";
import { hasStatus, ignoring, isNetworkFailure, type Transport } from "../kube/transport.js";
import type { Log } from "../support/log.js";
import type { Operation, Properties, Stored } from "./handler.js";

const FORMAT = 1;
const IDLE_MS = 1000;
/** For read-only steps, which should fail in seconds rather than minutes. */
export const LOOKING_RETRY_MS = 15_000;

const storedTie = z.object({ format: z.number(), server: z.string(), uid: z.string().optional() });

/** The cluster that a release or mesh was put in, kept in its output `tie`. */
export type ClusterTie = z.output<typeof storedTie>;

export interface Connection {
  api: KubeApi;
  kubeconfig: string;
  log: Log;
  tie: ClusterTie;
}

export async function withCluster<T>(
  inputs: Properties,
  { signal, log }: Operation,
  work: (connection: Connection) => Promise<T>,
  retryTimeoutMs?: number,
): Promise<T> {
  const kubeconfig = loadKubeconfig(parseInputs(z.object(clusterInputs), inputs));
  const done = new AbortController();
  const { transport, keep } = borrowTransport(kubeconfig);
  const api = connectOver(transport, {
    signal: AbortSignal.any([signal, done.signal]),
    ...(retryTimeoutMs && { retryTimeoutMs }),
  });
  try {
    // An account that is confined to its namespaces knows the cluster only by its address.
    const uid = await api.clusterUid().catch(ignoring(403));
    const tie = { format: FORMAT, server: kubeconfig.server, uid };
    const result = await work({ api, kubeconfig: kubeconfig.text, log, tie });
    keep();
    return result;
  } catch (error) {
    transport.close();
    throw error;
  } finally {
    done.abort(new Error("the operation is over"));
  }
}

/** A refresh passes over these, since the update or delete that follows has other credentials, and its own way out. */
export const isShutOut = (error: unknown): boolean => isNetworkFailure(error) || hasStatus(error, 401);

const idleTransports = new Map<string, Map<Transport, NodeJS.Timeout>>();

/** Pulumi checks and diffs a sequence's releases one after another, and each call would begin with a TLS handshake. */
function borrowTransport(kubeconfig: Kubeconfig): { transport: Transport; keep: () => void } {
  const idle = idleTransports.get(kubeconfig.text) ?? new Map<Transport, NodeJS.Timeout>();
  idleTransports.set(kubeconfig.text, idle);
  const [transport, expiry] = [...idle][0] ?? [httpTransport(kubeconfig)];
  idle.delete(transport);
  clearTimeout(expiry);
  const expire = () => {
    idle.delete(transport);
    transport.close();
  };
  return { transport, keep: () => void idle.set(transport, setTimeout(expire, IDLE_MS).unref()) };
}

export function tieOf(stored: Stored): ClusterTie {
  const tie = storedTie.parse(stored.outputs.tie);
  if (tie.format > FORMAT) throw new Error("This stack was written by a newer Muster. Upgrade pulumi-muster.");
  return tie;
}

/**
 * False when the inputs now choose another cluster, or the cluster was rebuilt at its address. Unchanged inputs that
 * lead elsewhere are an error: someone has probably switched kubectl's context.
 */
export function isSameCluster(stored: Stored, inputs: Properties, now: ClusterTie): boolean {
  const before = tieOf(stored);
  if (before.uid && now.uid ? before.uid === now.uid : before.server === now.server) return true;
  const isRedirected = Object.keys(clusterInputs).some((key) => stored.inputs[key] !== inputs[key]);
  if (isRedirected || before.server === now.server) return false;
  const reason = `now reaches ${now.server}, but this was installed in another cluster, at ${before.server}. Switch back, or set context or kubeconfig to move it`;
  throw new InputError([{ property: "kubeconfig", reason }]);
}
