import { stripVTControlCharacters } from "node:util";
import type { MachinePromise, MachineRequest, Placement } from "../../providers/contract.js";
import { messageOf } from "../../support/log.js";
import type { TrackedMachine } from "../model/machine.js";
import { describePlacement } from "../plan/placement.js";
import { type Run, usesToken } from "../pool/run.js";
import { callProvider, changeMachine, isNoCapacity } from "../model/providerCall.js";
import { joinFor } from "./joinRequest.js";

const CONSOLE_TIMEOUT_MS = 20_000;
const CONSOLE_LINES = 20;
const BOOTSTRAP_TOKEN = /\b[a-z0-9]{6}\.[a-z0-9]{16}\b/g;

/** Brings a machine up at its provider, moving on to the next placement while there is no capacity. */
export class Launch {
  /** The accepted request, through which a failure is cleaned up. */
  promise?: MachinePromise;
  /** Whether a create may have reached the provider without our hearing that it was accepted. */
  unanswered: boolean;
  private join?: MachineRequest["join"];

  constructor(
    private readonly run: Run,
    private readonly member: TrackedMachine,
  ) {
    this.unanswered = !member.fresh && !member.listed;
  }

  async complete(): Promise<void> {
    const { run, member } = this;
    const tried: Placement[] = [];
    for (;;) {
      try {
        return await this.attempt();
      } catch (error) {
        // eslint-disable-next-line preserve-caught-error -- the cause may hold the request, and so the token
        if (!isNoCapacity(error)) throw new Error(this.withoutSecrets(error));
        const placement = member.entry.placement ?? {};
        tried.push(placement);
        run.placer.refuse(placement, this.withoutSecrets(error), run.clock.now());
      }
      const { promise } = this;
      if (promise) await changeMachine(run, (signal) => promise.cleanup(signal));
      Object.assign(this, { promise: undefined, unanswered: false });
      Object.assign(member, { info: undefined, listed: false });
      const placement = run.placer.choose(run.clock.now(), tried);
      if (!placement) throw new Error(run.placer.describeRefusals());
      run.log.info(`${describePlacement(tried.at(-1))} has no capacity; trying ${describePlacement(placement)}.`);
      Object.assign(member.entry, { placement, attempt: undefined, listed: undefined });
    }
  }

  /** Adds the end of the boot console to the error of a join that timed out. */
  async withConsole(error: unknown): Promise<unknown> {
    const { run, member } = this;
    const read = async (signal: AbortSignal) => member.source.provider.console?.(member.name, signal);
    const text = await callProvider(run, CONSOLE_TIMEOUT_MS, read).catch(() => undefined);
    if (!text?.trim()) return error;
    const lines = stripVTControlCharacters(this.withoutSecrets(text)).trim().split(/\s*\n/).slice(-CONSOLE_LINES);
    return new Error(
      `${messageOf(error)}. Its boot console ends:\n${lines.map((line) => `  ${line.slice(0, 300)}\n`).join("")}`,
    );
  }

  private async attempt(): Promise<void> {
    const { run, member } = this;
    const { joinTimeout } = run.spec.rollout;
    const scope = { clock: run.clock, signal: run.startsHalted };
    const promise = await run.limitCreates(() => callProvider(scope, joinTimeout, (signal) => this.begin(signal)));
    Object.assign(this, { promise, unanswered: false });
    const left = member.entry.requestedAt + joinTimeout - run.clock.now();
    member.info = await callProvider(scope, left, (signal) => promise.wait(signal));
    member.listed = true;
    run.roster.findNode(member);
  }

  private async begin(signal: AbortSignal): Promise<MachinePromise> {
    const { run, member } = this;
    const { name, entry } = member;
    const endpoint = await run.joinEndpoint();
    run.halted.throwIfAborted();
    if (!member.listed) entry.requestedAt = run.clock.now();
    entry.attempt ??= run.randomText(20);
    const deadline = entry.requestedAt + run.spec.rollout.joinTimeout;
    // The name is stored before the create is sent, so that no crash can lose the machine.
    await run.record.save(run.api);
    const token = usesToken(run) ? await run.tokens.ensure(run.api, name, deadline) : undefined;
    this.join = joinFor(run, name, endpoint, token);
    await run.api.awaitGuards();
    signal.throwIfAborted();
    this.unanswered = true;
    const { revision, attempt, placement } = entry;
    const request = { name, owner: run.owner, revision, version: run.spec.version, attempt, join: this.join };
    const placed = placement && Object.keys(placement).length > 0 ? { ...request, placement } : request;
    return member.source.provider.beginCreate(placed, signal);
  }

  // A custom provider's error may quote the request.
  private withoutSecrets(error: unknown): string {
    const { userData = "", token = "" } = this.join ?? {};
    const secrets = [userData, JSON.stringify(userData).slice(1, -1), Buffer.from(userData).toString("base64"), token];
    const hidden = secrets
      .filter(Boolean)
      .reduce((text, secret) => text.replaceAll(secret, "[hidden]"), messageOf(error));
    return hidden.replace(BOOTSTRAP_TOKEN, "[hidden]");
  }
}
