import { isIP } from "node:net";
import { limiter } from "../../support/concurrency.js";
import { messageOf } from "../../support/log.js";
import { type ProviderEnvironment, ProviderError } from "../builtIn.js";
import { pause, pollUntil } from "../cloud/waiting.js";
import type {
  AdoptionRequest,
  Health,
  HealthCheck,
  JoinedHost,
  MachineInfo,
  MachinePromise,
  MachineProvider,
  MachineRequest,
  ProviderTraits,
} from "../contract.js";
import { adoptScript, INSPECT, parseInspection, releaseScript } from "./adoption.js";
import { AWAIT_JOIN, type Claim, claimAndJoin, FOLDER, parseClaim, READ_CLAIM } from "./claim.js";
import { hasCode } from "./connection.js";
import { howToDeclareDead, isDeclaredDead, isReporting, whyNotAbandoned } from "./fencing.js";
import { Host } from "./host.js";
import { readKnownHosts } from "./hostKeys.js";
import { preflightScript } from "./preflight.js";
import { resetScript } from "./reset.js";
import { refuseReused } from "./reuse.js";
import type { SshSettings } from "./settings.js";

/** sshd starts to drop connections when ten are logging in, and a bastion sees them all. */
const LOGINS_AT_ONCE = { bastion: 8, direct: 64 };
const RECONNECT_PACE = { firstMs: 500, longestMs: 5000 };
const AWAY = ["Unreachable", "Disconnected", "Throttled"];
const BOOT_ID = "cat /proc/sys/kernel/random/boot_id";
const REBOOT = `${BOOT_ID}\nsystemd-run -q --on-active=1 --timer-property=AccuracySec=1ms systemctl reboot`;
const STOPPED_SERVICES = `units="kubelet containerd"
for unit in k3s-agent rke2-agent; do ! systemctl -q is-enabled $unit 2>/dev/null || units=$unit; done
for unit in $units; do systemctl -q is-active $unit || echo "$unit is not running"; done`;
const TOKEN = /\b([a-z\d]{6})\.[a-z\d]{16}\b/g;

export function createProvider(settings: SshSettings, environment: ProviderEnvironment): MachineProvider {
  return new SshProvider(settings, environment.cluster);
}

class SshProvider implements MachineProvider {
  private readonly hosts: Host[];
  private readonly limit;
  readonly joinedHosts: MachineProvider["joinedHosts"];
  /** Hosts whose create failed before a claim was sent, so that there is nothing on them to reset. */
  private readonly unclaimed = new Set<string>();

  constructor(
    private readonly settings: SshSettings,
    private readonly cluster: ProviderEnvironment["cluster"],
  ) {
    let knownHosts: string | undefined;
    const read = () => (knownHosts ??= readKnownHosts(settings.knownHosts));
    this.hosts = settings.hosts.map((entry) => new Host(entry, settings, read));
    this.limit = limiter(settings.bastion ? LOGINS_AT_ONCE.bastion : LOGINS_AT_ONCE.direct);
    if (settings.adopt) this.joinedHosts = (names, signal) => this.inspect(names, signal);
  }

  describe(): Promise<ProviderTraits> {
    return Promise.resolve().then(() => {
      for (const host of this.hosts) host.route();
      return { template: {}, names: this.hosts.map(({ name }) => name), defaultJoin: "kubeadm" };
    });
  }

  async list(owner: string, signal: AbortSignal): Promise<MachineInfo[]> {
    const machines = this.hosts.map(async (host): Promise<MachineInfo[]> => {
      try {
        const claim = parseClaim(await this.limit(() => host.run(READ_CLAIM, signal)));
        return claim?.owner === owner && claim.name === host.name ? [machineOn(host, claim)] : [];
      } catch {
        signal.throwIfAborted();
        return [{ name: host.name, owner, revision: "", state: "unknown" }];
      }
    });
    return (await Promise.all(machines)).flat();
  }

  async beginCreate(request: MachineRequest, signal: AbortSignal): Promise<MachinePromise> {
    const host = this.hostOf(request);
    const { script, server } = request.join;
    if (!script) throw new ProviderError("a host needs a join method that makes a script", "InvalidRequest");
    await this.limit(async () => {
      this.unclaimed.add(host.name);
      const claim = parseClaim(await host.run(READ_CLAIM, signal));
      if (claim) this.requireOwn(host, claim, request);
      if (claim?.nodeName) throw new ProviderError(`${host.address} was adopted, and cannot join again`, "Claimed");
      if (claim) this.unclaimed.delete(host.name);
      if (claim) await refuseReused(host, request, this.cluster.kubeconfig, signal);
      if (claim?.state === "deleting") await host.run(resetScript(request, this.settings.resetCommands), signal);
      if (!claim || claim.state === "deleting") {
        const findings = (await host.run(preflightScript(server, this.settings.ignorePreflight), signal)).trim();
        const hint = findings.includes("- cluster:") ? "\nIf it is a Node of this cluster, set machine.ssh.adopt" : "";
        if (findings)
          throw new ProviderError(`${host.address} failed the preflight checks:\n${findings}${hint}`, "Preflight");
      }
      this.unclaimed.delete(host.name);
      // Another pool may have been quicker.
      const held = parseClaim(await host.run(claimAndJoin(request, script, this.cluster.uid), signal));
      this.requireOwn(host, held, request);
    });
    return {
      name: request.name,
      wait: (signal) => this.awaitJoin(host, request, signal),
      cleanup: (signal) => this.delete(request, signal),
    };
  }

  async delete(machine: { name: string; owner: string }, signal: AbortSignal): Promise<void> {
    const host = this.hosts.find(({ name }) => name === machine.name);
    if (!host) return;
    const reset = async () => {
      await refuseReused(host, machine, this.cluster.kubeconfig, signal);
      await host.run(resetScript(machine, this.settings.resetCommands), signal);
    };
    try {
      await reset().catch(async (error: unknown) => {
        if (!hasCode(error, ...AWAY)) throw error;
        await pause(RECONNECT_PACE.firstMs, signal);
        await reset();
      });
    } catch (error) {
      if (!hasCode(error, "Unreachable")) throw error;
      if (this.unclaimed.has(machine.name)) return;
      const reason = await whyNotAbandoned(this.cluster.kubeconfig, machine, signal);
      if (reason) throw new ProviderError(`${error.message}. ${reason}`, error.code);
    }
  }

  async adoptHost(request: AdoptionRequest, signal: AbortSignal): Promise<MachineInfo> {
    const host = this.hostOf(request);
    const held = await this.limit(() => host.run(adoptScript(request, this.cluster.uid), signal));
    return machineOn(host, this.requireOwn(host, parseClaim(held), request));
  }

  async releaseHost(machine: MachineInfo, signal: AbortSignal): Promise<void> {
    await this.limit(() => this.hostOf(machine).run(releaseScript(machine), signal));
  }

  // It waits for a join that an interrupted run left running, which a script could otherwise cut short.
  async run(machine: MachineInfo, script: string, signal: AbortSignal): Promise<string> {
    return (await this.ownHost(machine, signal, AWAIT_JOIN)).run(script, signal);
  }

  async restart(machine: MachineInfo, signal: AbortSignal): Promise<void> {
    const host = await this.ownHost(machine, signal);
    const before = await host.run(REBOOT, signal);
    const rebooted = async () => {
      // While it shuts down, a host fails in every way.
      const now = await host.run(BOOT_ID, signal).catch(() => before);
      return now === before ? undefined : now;
    };
    await pollUntil(rebooted, RECONNECT_PACE, signal);
  }

  /** The Node decides, and SSH adds the cause. If both are unreachable, the host may be fine and is not repaired. */
  async onHealthCheck({ machine, node, signal }: HealthCheck, next: () => Promise<Health>): Promise<Health> {
    const health = await next();
    if (health.status === "healthy") return health;
    const described = (...findings: string[]) => [health.message, ...findings].filter(Boolean).join("; ") || undefined;
    let silence = "it is unreachable over SSH";
    try {
      // The list has waited for this host already, and a health check has less time than that.
      if (machine.state !== "unknown") {
        const stopped = await this.limit(() => this.hostOf(machine).run(STOPPED_SERVICES, signal));
        return { ...health, message: described(...stopped.split("\n")) };
      }
    } catch (error) {
      signal.throwIfAborted();
      silence = messageOf(error);
    }
    const message = described(silence);
    if (isReporting(node) || isDeclaredDead(machine.name, node)) return { ...health, message };
    return {
      status: "unknown",
      reason: "HostUnreachable",
      message: `${message}. ${howToDeclareDead(machine.name, node)}`,
    };
  }

  private async inspect(names: string[], signal: AbortSignal): Promise<JoinedHost[]> {
    const inspections = names.map(async (name) => {
      try {
        return parseInspection(name, await this.limit(() => this.hostOf({ name }).run(INSPECT, signal))) ?? [];
      } catch (error) {
        signal.throwIfAborted();
        return { name, failure: messageOf(error) };
      }
    });
    return (await Promise.all(inspections)).flat();
  }

  private async awaitJoin(host: Host, request: MachineRequest, signal: AbortSignal): Promise<MachineInfo> {
    const settled = async () => {
      try {
        const claim = this.requireOwn(host, parseClaim(await host.run(AWAIT_JOIN, signal)), request);
        return claim.state === "creating" ? undefined : claim;
      } catch (error) {
        if (!hasCode(error, ...AWAY)) throw error;
        return undefined;
      }
    };
    const claim = await pollUntil(settled, RECONNECT_PACE, signal);
    if (claim.state === "running") return machineOn(host, claim);
    const log = claim.log.replace(TOKEN, "$1.[secret]") || "it was interrupted";
    throw new ProviderError(`the join failed on ${host.address}:\n${log}`, "JoinFailed");
  }

  private hostOf({ name }: { name: string }): Host {
    const host = this.hosts.find((candidate) => candidate.name === name);
    if (!host) throw new ProviderError(`machine.ssh.hosts has no host named ${name}`, "InvalidRequest");
    return host;
  }

  private async ownHost(machine: MachineInfo, signal: AbortSignal, readClaim = READ_CLAIM): Promise<Host> {
    const host = this.hostOf(machine);
    this.requireOwn(host, parseClaim(await host.run(readClaim, signal)), machine);
    await refuseReused(host, machine, this.cluster.kubeconfig, signal);
    return host;
  }

  private requireOwn(host: Host, claim: Claim | undefined, machine: { name: string; owner: string }): Claim {
    if (!claim) throw new ProviderError(`${host.address} is no longer the machine ${machine.name}`, "Claimed");
    if (claim.owner === machine.owner && claim.name === machine.name) return claim;
    const inCluster = claim.cluster === this.cluster.uid ? "another pool" : "a pool of another cluster";
    const holder = claim.owner === machine.owner ? "this pool" : inCluster;
    const stale = claim.nodeName ? `, or if that pool is gone, delete ${FOLDER}/ssh/adopted on the host` : "";
    const way =
      claim.owner === machine.owner
        ? `List it once, with the name "${claim.name}". To rename it, take it off the list for one update`
        : `Remove it from one of the two lists of hosts${stale}`;
    throw new ProviderError(`${host.address} belongs to ${holder}, as the machine ${claim.name}. ${way}`, "Claimed");
  }
}

function machineOn({ address }: Host, claim: Claim): MachineInfo {
  const { name, owner, revision, state, createdAt, runsPods, nodeName } = claim;
  // A loopback address is the end of a tunnel, and says nothing about the Node.
  const addresses = isIP(address) && !/^(127\.|::1$)/.test(address) ? [address] : [];
  // "stopped" lets the pool force-detach a Node's volumes, but a join can fail after its kubelet has started.
  // "deleting" lets it skip the drain, but a reset can fail before the kubelet has stopped.
  const withoutPods = state === "failed" ? "stopped" : state;
  const machine = {
    name,
    owner,
    revision,
    state: runsPods ? "running" : withoutPods,
    addresses,
    createdAt,
  } as const;
  return nodeName ? { ...machine, nodeName, adopted: true } : machine;
}
