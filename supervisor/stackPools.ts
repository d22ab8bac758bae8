import type { Stack } from "@pulumi/pulumi/automation";
import { resolve } from "node:path";
import { isRecord } from "../inputs/parse.js";
import type { Properties, Stored } from "../resources/handler.js";
import { storedOf } from "../resources/hosts/serve.js";
import { POOL_STATE_KEYS } from "../resources/pool/state.js";

const POOL_TYPE = /^(pulumi-nodejs:dynamic\/muster|muster:[^:]+):(Pool|Machine)$/;
const SIGNATURE_KEY = "4dabf18193072939515e22adb298388d";

interface ExportedResource {
  id?: string;
  type: string;
  custom?: boolean;
  /** Set on a resource that has been replaced and is yet to be deleted. */
  delete?: boolean;
  outputs?: Properties;
}

export interface StackPools {
  /** By the URN of the component. */
  pools: Map<string, Stored>;
  /** Where the program's relative paths start. */
  folder: string;
  stackSetting: (key: string) => string | undefined;
}

/** The pools as they were last applied, from the stack's state. The program is not run. */
export async function readStackPools(stack: Stack): Promise<StackPools> {
  const exported = (await stack.exportStack()).deployment as { resources?: ExportedResource[] } | undefined;
  const config = await stack.getAllConfig();
  const { main = "." } = await stack.workspace.projectSettings();
  const pools = new Map<string, Stored>();
  for (const { id, type, custom, delete: replaced, outputs } of exported?.resources ?? []) {
    if (!id || !custom || replaced || !POOL_TYPE.test(type)) continue;
    const state = revealed(outputs) as Properties;
    pools.set(String(state.componentUrn), storedOf({ outputKeys: [...POOL_STATE_KEYS] }, id, state));
  }
  // A `main` that names a file leaves the program in that file's folder.
  const folder = resolve(stack.workspace.workDir, main.replace(/[^/\\]+\.([cm]?[jt]s|py)$/, ""));
  return { pools, folder, stackSetting: (key) => config[key]?.value };
}

function revealed(value: unknown): unknown {
  if (Array.isArray(value)) return value.map(revealed);
  if (!isRecord(value)) return value;
  if (SIGNATURE_KEY in value && typeof value.plaintext === "string") return revealed(JSON.parse(value.plaintext));
  return Object.fromEntries(Object.entries(value).map(([key, entry]) => [key, revealed(entry)]));
}
