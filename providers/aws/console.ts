import { consoleTail } from "../cloud/console.js";
import { TAG } from "../cloud/tags.js";
import type { Ec2Client } from "./client.js";
import { hasReason } from "./errors.js";
import { type Instances, isCopy, isDying } from "./instances.js";

export async function readConsole(client: Ec2Client, instances: Instances, name: string, signal: AbortSignal) {
  const named = await instances.search({ [`tag:${TAG.name}`]: [name] }, signal);
  const InstanceId = named.find((instance) => !isCopy(instance) && !isDying(instance))?.InstanceId;
  if (!InstanceId) return "";
  const read = (Latest?: boolean) =>
    client.call(`read the console of ${name}`, signal, (api, options) =>
      api.getConsoleOutput({ InstanceId, Latest }, options),
    );
  // Only Nitro instances give the latest output. The others give what was buffered around the boot.
  const { Output = "" } = await read(true).catch((error: unknown) => {
    if (!hasReason(error, "UnsupportedOperation")) throw error;
    return read();
  });
  return consoleTail(Buffer.from(Output, "base64").toString());
}
