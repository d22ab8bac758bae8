import { z } from "zod";
import { ProviderError } from "../builtIn.js";
import type { Health, MachineInfo } from "../contract.js";
import { action, type Actions } from "./actions.js";
import type { HetznerApi } from "./api.js";
import { findServer, type HetznerMachine } from "./servers.js";

/** It goes by the pool's latest list. A request for each machine would use up the rate limit in an outage. */
export async function checkHealth(machine: HetznerMachine, next: () => Promise<Health>): Promise<Health> {
  const health = await next();
  if (health.status === "healthy") return health;
  // Hetzner would refuse both a restart and a delete until it has finished.
  if (machine.migrating) {
    return { status: "unknown", reason: "ServerMigrating", message: "Hetzner is moving the server to another host" };
  }
  if (!machine.blocked) return health;
  const message = [health.message, `Hetzner has blocked ${machine.blocked.join(" and ")}`].filter(Boolean).join("; ");
  return { ...health, message };
}

/** A reset, since a server that needs repair may not answer a request to reboot. */
const RESTARTS: Record<string, string> = { running: "reset", off: "poweron" };

export async function restart(api: HetznerApi, actions: Actions, machine: MachineInfo, signal: AbortSignal) {
  const task = { action: `restart ${machine.name}`, signal };
  const found = await findServer(api, task, machine);
  const verb = found && RESTARTS[found.status];
  if (!verb) throw new ProviderError(`Cannot ${task.action}: the server is ${found?.status ?? "gone"}`, "NotReady");
  const response = await api.call(task, "POST", `servers/${found.id}/actions/${verb}`, z.object({ action }));
  await actions.complete(task, [response.action]);
}
