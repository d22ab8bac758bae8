import type { Ec2Client } from "./client.js";
import { Ec2Error } from "./errors.js";

/**
 * Deletes the network interfaces that the VPC CNI made for an instance that is gone. One that it had not yet attached,
 * or marked for deletion, outlives the instance and keeps its security groups and subnet from being deleted.
 */
export async function deleteLeakedInterfaces(client: Ec2Client, instanceId: string, signal: AbortSignal) {
  const Filters = [
    { Name: "tag:node.k8s.amazonaws.com/instance_id", Values: [instanceId] },
    { Name: "description", Values: [`aws-K8S-${instanceId}`] },
    { Name: "status", Values: ["available"] },
  ];
  const found = await client
    .call(`list the network interfaces of ${instanceId}`, signal, (api, options) =>
      api.describeNetworkInterfaces({ Filters }, options),
    )
    .catch(ignoreRefusal);
  for (const { NetworkInterfaceId } of found?.NetworkInterfaces ?? []) {
    await client
      .call(`delete network interface ${NetworkInterfaceId}`, signal, (api, options) =>
        api.deleteNetworkInterface({ NetworkInterfaceId }, options),
      )
      .catch(ignoreRefusal);
  }
}

// The permissions are optional, and the machine is gone either way.
function ignoreRefusal(error: unknown): undefined {
  if (!(error instanceof Ec2Error)) throw error;
}
