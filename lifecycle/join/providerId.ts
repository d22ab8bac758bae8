import { type JoinRequest, refuse } from "./request.js";
import type { Step } from "./steps.js";

const DROP_IN = "/etc/systemd/system/kubelet.service.d/91-muster-provider-id.conf";

/** What only the machine knows, by its key in the data that cloud-init fetched at boot. */
const INSTANCE_DATA = { zone: "v1.availability_zone", instanceId: "v1.instance_id" };

const inKubeletService = (id: string) =>
  `printf '[Service]\\nEnvironment=KUBELET_PROVIDER_ARGS=%s\\n' "--provider-id=${id}" | put ${DROP_IN}`;

/**
 * Has the kubelet register with its provider id. A cloud controller looks for a Node without one by its name, and
 * deletes it, or never initialises it, when that finds no instance. `store` makes the command that saves the id,
 * which it has to put in double quotes.
 */
export function providerIdSteps({ providerId, name, kubelet }: JoinRequest, store = inKubeletService): Step[] {
  if (!providerId || kubelet?.config?.providerID !== undefined || kubelet?.flags?.["provider-id"] !== undefined) {
    return [];
  }
  const id = providerId.replaceAll("{name}", name);
  const asked = Object.entries(INSTANCE_DATA).filter(([key]) => id.includes(`{${key}}`));
  const literal = asked.reduce((text, [key]) => text.replaceAll(`{${key}}`, ""), id);
  if (/[^\p{L}\p{N}_.:/()-]/u.test(literal)) {
    refuse(
      "machine",
      `its providerId ${providerId} may hold letters, digits, _.:/()- and {name}, {zone}, {instanceId}`,
    );
  }
  const write = store(id.replaceAll("{", "${"));
  if (asked.length === 0) return [{ name: "provider-id", commands: write }];
  // A provider id cannot be changed later, so none is better than one with a part missing.
  const queries = asked.map(([key, path]) => `${key}=$(cloud-init query ${path} | grep -vxE 'null|')`);
  const commands = `if ${queries.join(" && ")}; then
  ${write}
else
  echo "muster: cloud-init does not know this instance, so its Node gets no provider id" >&2
fi`;
  return [{ name: "provider-id", commands }];
}
