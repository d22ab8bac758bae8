import { consoleTail } from "../cloud/console.js";
import { TAG } from "../cloud/tags.js";
import type { ComputeApi } from "./api.js";
import { addressOf, isOriginal, listLabelled, target } from "./instances.js";

const LAST_BYTES = 65_536;

export async function readConsole(api: ComputeApi, name: string, signal: AbortSignal): Promise<string> {
  const task = { action: `read the console of ${name}`, signal };
  const instance = (await listLabelled(api, task, { [TAG.name]: name })).find(isOriginal);
  if (!instance) return "";
  const parameters = { ...target(api, addressOf(instance)), start: `-${LAST_BYTES}` };
  const output = await api.call(task, (compute, options) => compute.instances.getSerialPortOutput(parameters, options));
  return consoleTail(output.contents ?? "");
}
