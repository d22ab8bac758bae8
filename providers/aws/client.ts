import type { EC2 } from "@aws-sdk/client-ec2";
import { untilAborted } from "../../lifecycle/clock.js";
import { scrub } from "../cloud/scrub.js";
import { lazily } from "../../lifecycle/lazily.js";
import type { MachineRequest } from "../contract.js";
import { clientSettings, credentialsFor, knownSecrets, stsSettings } from "./credentials.js";
import { toEc2Error } from "./errors.js";
import type { AwsSettings } from "./settings.js";
import type { StackSettings } from "./stackSettings.js";

type Request<T> = (api: EC2, options: { abortSignal: AbortSignal }) => Promise<T>;

/** The EC2 API of one region. It connects on first use, and its errors are safe to print. */
export class Ec2Client {
  private readonly api = lazily(() => this.connect());

  constructor(
    readonly region: string,
    private readonly settings: AwsSettings,
    private readonly stack: StackSettings,
  ) {}

  /** `action` completes "Cannot …". Give `join` when the request holds user data. */
  async call<T>(action: string, signal: AbortSignal, request: Request<T>, join?: MachineRequest["join"]): Promise<T> {
    signal.throwIfAborted();
    const api = await untilAborted(this.api(), signal);
    try {
      // The SDK does not hear the signal while it fetches credentials or waits to retry.
      return await untilAborted(request(api, { abortSignal: signal }), signal);
    } catch (error) {
      signal.throwIfAborted();
      throw this.failure(action, error, join);
    }
  }

  private failure(action: string, error: unknown, join?: MachineRequest["join"]): Error {
    const clean = (message: string) => scrub(message, join, knownSecrets(this.stack));
    return toEc2Error(`Cannot ${action} in ${this.region}`, error, clean);
  }

  private async connect(): Promise<EC2> {
    const credentials = await credentialsFor(this.region, this.settings, this.stack);
    const { EC2 } = await import("../sdks/aws.js");
    const api = new EC2({ ...clientSettings("ec2", this.region, this.settings, this.stack), credentials });
    await this.checkAccount(api);
    return api;
  }

  /** Under the wrong account, every machine would look deleted. */
  private async checkAccount({ config }: EC2): Promise<void> {
    const { "aws:allowedAccountIds": allowed = [], "aws:forbiddenAccountIds": forbidden = [] } = this.stack;
    if (allowed.length + forbidden.length === 0) return;
    const { STS } = await import("../sdks/aws.js");
    const sts = new STS({ ...stsSettings(this.region, this.settings, this.stack), credentials: config.credentials });
    const { Account = "" } = await sts.getCallerIdentity({}).catch((error: unknown) => {
      throw this.failure("check the account", error);
    });
    const whose = `The AWS credentials are for account ${Account}`;
    if (forbidden.includes(Account)) throw new Error(`${whose}, which is in aws:forbiddenAccountIds`);
    if (allowed.length && !allowed.includes(Account))
      throw new Error(`${whose}, which is not in aws:allowedAccountIds`);
  }
}
