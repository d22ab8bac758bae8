import { stripVTControlCharacters } from "node:util";
import type { MachinePromise, MachineRequest, Placement } from "../../providers/contract.js";
import { messageOf } from "../../support/log.js";
import type { JoinEndpoint } from "../join/discovery.js";
import { agentSecretsOf, forgetNodePassword } from "../join/k3s.js";
import { renderJoin } from "../join/render.js";
import type { PoolConfig } from "../model/config.js";
import { JOINING_TAINT, kubeletMaySet } from "../model/labels.js";
import type { TrackedMachine } from "../model/machine.js";
import { callProvider, changeMachine, isNoCapacity } from "../model/providerCall.js";
import { registrationTaints } from "../model/taints.js";
import { describePlacement, type Template, usesToken } from "../model/template.js";
import type { Refusal } from "../plan/placement.js";
import { giveUpZone } from "../state/spread.js";
import { declaredFor } from "./node.js";
import type { Run } from "./rolloutState.js";
import { unlessSuspended } from "./steps.js";

const STALE_REQUEST_MS = 3000;
const CONSOLE_TIMEOUT_MS = 20_000;
const CONSOLE_LINES = 20;
const BOOTSTRAP_TOKEN = /\b[a-z0-9]{6}\.[a-z0-9]{16}\b/g;

/** What a machine needs in order to join. Labels that a kubelet may not set follow through the API. */
export function joinFor(
  config: Pick<PoolConfig, "spec" | "owner">,
  template: Template,
  { name, endpoint, token }: { name: string; endpoint: JoinEndpoint; token?: string },
): MachineRequest["join"] {
  const { spec } = config;
  const { server, caCertificate } = endpoint;
  const { providerId, nodeLabels } = template.traits;
  const labels = Object.fromEntries(
    Object.entries({ ...nodeLabels, ...declaredFor(config, name).labels }).filter(([key]) => kubeletMaySet(key)),
  );
  const taints = [...registrationTaints(spec), JOINING_TAINT];
  const join = { server, caCertificate, token, labels, taints, kubelet: spec.kubelet };
  if (!template.join) return { ...join, userData: "" };
  const rendered = renderJoin({ ...endpoint, ...join, join: template.join, name, version: spec.version, providerId });
  return { ...join, ...rendered, clusterName: template.join.eks?.clusterName };
}

/** Creates a machine at its provider, moving on to the next placement while there is no capacity. */
export class Launch {
  /** The accepted request, through which a failure is cleaned up. */
  promise?: MachinePromise;
  /** Whether a create may have reached the provider without our hearing that it was accepted. */
  unanswered: boolean;
  private join?: MachineRequest["join"];

  constructor(
    private readonly run: Run,
    private readonly machine: TrackedMachine,
  ) {
    this.unanswered = !machine.activity.isNew && !machine.observed.listed;
  }

  async complete(): Promise<void> {
    const { services } = this.run;
    const { placer } = this.run.rollout;
    const { name, stored } = this.machine;
    const tried: Placement[] = [];
    for (;;) {
      const attempted = stored.placement ?? {};
      const answer = this.attempt().then(
        () => undefined,
        (error: unknown) => this.refusalIn(error),
      );
      if (await placer.track(name, attempted, answer)) return;
      tried.push(attempted);
      try {
        await this.cleanUp();
        await placer.awaitOthersIn(attempted.zone);
      } finally {
        placer.release(name);
      }
      const placement = placer.choose(services.clock.now(), tried);
      if (!placement) throw this.outOfStock(tried);
      services.log.info(`${describePlacement(attempted)} has no capacity; trying ${describePlacement(placement)}.`);
      const { zone } = attempted;
      if (zone && zone !== placement.zone) giveUpZone(this.run, zone);
      Object.assign(stored, { placement, attempt: undefined, listed: undefined });
    }
  }

  /** Adds the end of the boot console to the error of a join that timed out. */
  async withConsole(error: unknown): Promise<unknown> {
    const { name, observed } = this.machine;
    const read = async (signal: AbortSignal) => observed.via.provider.console?.(name, signal);
    const text = await callProvider(this.run.services, CONSOLE_TIMEOUT_MS, read).catch(() => undefined);
    if (!text?.trim()) return error;
    const lines = stripVTControlCharacters(this.withoutSecrets(text)).trim().split(/\s*\n/).slice(-CONSOLE_LINES);
    return new Error(
      `${messageOf(error)}. Its boot console ends:\n${lines.map((line) => `  ${line.slice(0, 300)}\n`).join("")}`,
    );
  }

  private refusalIn(error: unknown): Refusal {
    const reason = this.withoutSecrets(error);
    // Without its cause, which may hold the request, and so the token.
    if (!isNoCapacity(error)) throw new Error(reason);
    return { at: this.run.services.clock.now(), reason };
  }

  private async cleanUp(): Promise<void> {
    const { promise } = this;
    if (promise) await changeMachine(this.run.services, (signal) => promise.cleanup(signal));
    Object.assign(this, { promise: undefined, unanswered: false });
    Object.assign(this.machine.observed, { info: undefined, listed: false });
  }

  /** The autoscaler reads from the record that it should try another group. */
  private outOfStock(tried: Placement[]): Error {
    const { config, services, state, rollout } = this.run;
    const reason = rollout.placer.describeRefusals();
    for (const { zone = "" } of config.spec.autoscaling ? tried : []) {
      (state.record.data.stockOuts ??= {})[zone] = { at: services.clock.now(), reason: reason.slice(0, 500) };
    }
    return new Error(reason);
  }

  private async attempt(): Promise<void> {
    const { config, services, state, rollout } = this.run;
    const { stored, observed } = this.machine;
    const { joinTimeout } = config.spec.rollout;
    const scope = { clock: services.clock, signal: rollout.startsHalted };
    const begin = () => callProvider(scope, joinTimeout, (signal) => this.begin(signal));
    const promise = await rollout.limitCreates(() => unlessSuspended(rollout, scope.signal, begin));
    Object.assign(this, { promise, unanswered: false });
    const left = () => Math.max(stored.requestedAt, rollout.resumedAt()) + joinTimeout - services.clock.now();
    const wait = () => callProvider(scope, left(), (signal) => promise.wait(signal));
    observed.info = await unlessSuspended(rollout, scope.signal, wait);
    delete state.record.data.stockOuts?.[stored.placement?.zone ?? ""];
    observed.listed = true;
    stored.providerId = observed.info.providerId;
    state.machines.findNode(this.machine);
  }

  /** The name is stored before the create is sent, so that no crash can lose the machine. */
  private async storeRequest(): Promise<Pick<MachineRequest, "attempt" | "join">> {
    const { config, services, state, rollout } = this.run;
    const { api } = services;
    const { name, stored, observed } = this.machine;
    const endpoint = await rollout.joinEndpoint();
    rollout.halted.throwIfAborted();
    // This create may make another instance than the one that a list has shown.
    if (!observed.listed) Object.assign(stored, { requestedAt: services.clock.now(), providerId: undefined });
    const attempt = (stored.attempt ??= services.randomText(20));
    const deadline = stored.requestedAt + config.spec.rollout.joinTimeout;
    await state.record.save(api);
    if (!observed.listed && !state.nodes.get(name)) await forgetNodePassword(api, state.template.join, name);
    const token = usesToken(state.template) ? await state.tokens.ensure(api, name, deadline) : undefined;
    await api.awaitGuards();
    this.join = joinFor(config, state.template, { name, endpoint, token });
    return { attempt, join: this.join };
  }

  private async begin(signal: AbortSignal): Promise<MachinePromise> {
    const { config, services } = this.run;
    const { name, stored, observed } = this.machine;
    let prepared = await this.storeRequest();
    // The join time-out and the allowance for late lists both count from the stored time.
    if (!observed.listed && services.clock.now() - stored.requestedAt > STALE_REQUEST_MS) {
      prepared = await this.storeRequest();
    }
    signal.throwIfAborted();
    this.unanswered = true;
    const { revision, placement } = stored;
    const request = { name, owner: config.owner, revision, version: config.spec.version, ...prepared };
    const placed = placement && Object.keys(placement).length > 0 ? { ...request, placement } : request;
    return observed.via.provider.beginCreate(placed, signal);
  }

  // A custom provider's error may quote the request.
  private withoutSecrets(error: unknown): string {
    const { userData = "", token = "" } = this.join ?? {};
    const secrets = [userData, JSON.stringify(userData).slice(1, -1), Buffer.from(userData).toString("base64"), token];
    const hidden = [...secrets, ...agentSecretsOf(this.run.state.template.join)]
      .filter(Boolean)
      .reduce((text, secret) => text.replaceAll(secret, "[hidden]"), messageOf(error));
    return hidden.replace(BOOTSTRAP_TOKEN, "[hidden]");
  }
}
