import { z } from "zod";
import { pollUntil } from "../cloud/waiting.js";
import type { MachineInfo } from "../contract.js";
import { action, type Actions, PACE } from "./actions.js";
import type { HetznerApi } from "./api.js";
import { hasCode } from "./errors.js";
import { findServer } from "./servers.js";

const accepted = z.object({ action: action.optional() });

/** Waits for the action too: the server leaves the list at once, but holds its volumes and quota until that ends. */
export async function deleteMachine(
  api: HetznerApi,
  actions: Actions,
  machine: MachineInfo,
  signal: AbortSignal,
): Promise<void> {
  const task = { action: `delete ${machine.name}`, signal };
  const probe = async () => {
    const found = await findServer(api, task, machine);
    if (!found) return true;
    if (found.status === "deleting") return undefined;
    const response = await api.call(task, "DELETE", `servers/${found.id}`, accepted).catch((error: unknown) => {
      // A server is locked while it is being created, backed up or migrated.
      if (!hasCode(error, "Locked", "NotFound")) throw error;
    });
    if (!response?.action) return undefined;
    await actions.complete(task, [response.action]);
    return true;
  };
  await pollUntil(probe, PACE, signal);
}
