import type { Instance, RunInstancesCommandInput } from "@aws-sdk/client-ec2";
import { createHash } from "node:crypto";
import { pause } from "../cloud/waiting.js";
import type { MachineRequest } from "../contract.js";
import type { Ec2Client } from "./client.js";
import { hasReason, invalid } from "./errors.js";
import { type Instances, isDying } from "./instances.js";
import { type Launch, launchInput } from "./launchInput.js";
import type { Timing } from "./timing.js";

const MOST_TOKENS = 20;

/** Starts instances so that asking twice, even from another process, starts only one. */
export class Launcher {
  constructor(
    private readonly client: Ec2Client,
    private readonly instances: Instances,
    private readonly timing: Timing,
  ) {}

  async launch(launch: Launch, signal: AbortSignal): Promise<Instance> {
    const { request } = launch;
    const subnetIds = subnetsFor(launch);
    // A token stays taken after its instance has died. Every run then moves on to the same next one.
    for (let generation = 0; generation < MOST_TOKENS; generation++) {
      const ClientToken = clientToken(request, generation);
      const inputs = subnetIds.map((subnetId) => ({ ...launchInput(launch, subnetId), ClientToken }));
      const instance = await this.inAnySubnet(inputs, request, signal).catch((error: unknown) => {
        if (hasReason(error, "IdempotentInstanceTerminated")) return undefined;
        if (hasReason(error, "IdempotentParameterMismatch")) return this.holderOf(ClientToken, signal);
        throw error;
      });
      if (instance && !isDying(instance)) return instance;
    }
    throw new Error(`${MOST_TOKENS} instances in a row were launched for ${request.name} and then terminated`);
  }

  private async inAnySubnet(inputs: RunInstancesCommandInput[], request: MachineRequest, signal: AbortSignal) {
    let full: unknown;
    for (const input of inputs) {
      try {
        return await this.run(input, request, signal);
      } catch (error) {
        if (!hasReason(error, "InsufficientFreeAddressesInSubnet")) throw error;
        full = error;
      }
    }
    throw full;
  }

  private async run(input: RunInstancesCommandInput, { name, join }: MachineRequest, signal: AbortSignal) {
    const action = `launch ${name} (${input.InstanceMarketOptions ? "spot " : ""}${input.InstanceType})`;
    const deadline = Date.now() + this.timing.profileMs;
    for (;;) {
      try {
        const answer = await this.client.call(action, signal, (api, options) => api.runInstances(input, options), join);
        if (answer.Instances?.[0]) return answer.Instances[0];
        throw new Error(`Cannot ${action}: EC2 accepted the request, but returned no instance`);
      } catch (error) {
        const profileIsNew = hasReason(error, "InvalidParameterValue") && /IAM Instance Profile/i.test(error.detail);
        if (!profileIsNew || Date.now() >= deadline) throw error;
      }
      await pause(this.timing.pace.longestMs, signal);
    }
  }

  /** The instance that an earlier run launched with this client token. If none appears, it was terminated long ago. */
  private async holderOf(token: string, signal: AbortSignal): Promise<Instance | undefined> {
    const deadline = Date.now() + this.timing.consistencyMs;
    const [instance] = await this.instances.poll(signal, async () => {
      const found = await this.instances.search({ "client-token": [token] }, signal);
      return found.length > 0 || Date.now() >= deadline ? found : undefined;
    });
    return instance;
  }
}

function subnetsFor({ blueprint: { subnets }, request: { name, placement } }: Launch): (string | undefined)[] {
  if (subnets.length === 0) return [undefined];
  const zone = placement?.zone ?? subnets[0]?.AvailabilityZone;
  const inZone = subnets.filter(({ AvailabilityZone }) => AvailabilityZone === zone);
  if (inZone.length === 0) throw invalid("subnetIds", `none is in ${zone}, where ${name} should go`);
  return inZone.map(({ SubnetId }) => SubnetId);
}

/** A stored format: `isCopy` knows our instances by its shape. */
function clientToken({ owner, name, attempt }: MachineRequest, generation: number): string {
  return createHash("sha256").update([owner, name, attempt, generation].join("/")).digest("hex");
}
