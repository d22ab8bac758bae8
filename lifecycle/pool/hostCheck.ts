import { discoverEndpoint } from "../join/discovery.js";
import { requireRejoinable } from "../join/rejoin.js";
import { wantedOf } from "../plan/observe.js";
import { isProgramCause, type Plan } from "../plan/types.js";
import type { Pool } from "./load.js";

/** Without surge a host is reset before the new template has run anywhere, so each is asked first. */
export async function checkHostsCanRejoin(pool: Pool, plan: Plan): Promise<void> {
  const { spec, template, current, roster } = pool;
  const { join, traits } = template;
  if (!join || !traits.names || plan.missing === 0 || wantedOf(pool, false).surge > 0) return;
  const hosts = plan.intents
    .filter(({ action, cause, name }) => action === "delete" && isProgramCause(cause) && traits.names?.includes(name))
    .flatMap(({ name }) => roster.get(name)?.info ?? []);
  if (hosts.length === 0) return;
  const endpoint = await discoverEndpoint(pool.api, join, pool.cluster);
  const request = { ...endpoint, join, version: spec.version, kubelet: spec.kubelet, name: "", labels: {}, taints: [] };
  await requireRejoinable(pool, request, current.provider, hosts);
}
