import type { Client, ClientChannel } from "ssh2";
import { untilAborted } from "../../support/clock.js";
import { messageOf } from "../../support/log.js";
import { ProviderError } from "../builtIn.js";
import { type Endpoint, type Route, withConnection } from "./connection.js";
import { authMethods } from "./credentials.js";
import { trustFor } from "./hostKeys.js";
import { machineName, type SshHost, type SshLogin, type SshSettings } from "./settings.js";

const READY = "muster-is-root\n";
const PROMPT = "muster-sudo-password:";
const MOST_OUTPUT = 1_000_000;
const SHOWN_OUTPUT = 2000;

/** One entry of the list, on which scripts can be run as root. */
export class Host {
  readonly name: string;
  readonly address: string;
  private readonly login: SshHost;

  constructor(
    entry: SshHost,
    private readonly settings: SshSettings,
    private readonly knownHosts: () => string,
  ) {
    this.name = machineName(entry);
    this.address = entry.address;
    this.login = overlay(settings, entry);
  }

  /** Throws if the settings give no way to log in, or to verify the host. */
  route(): Route {
    const { bastion, user, privateKey, passphrase, agent, connectTimeout = 10_000 } = this.settings;
    return {
      host: this.endpoint(this.login),
      bastion: bastion && this.endpoint(overlay({ user, privateKey, passphrase, agent }, bastion)),
      timeoutMs: connectTimeout,
    };
  }

  /** Resolves with what the script printed. */
  async run(script: string, signal: AbortSignal): Promise<string> {
    signal.throwIfAborted();
    return withConnection(this.route(), signal, (client, within) => untilAborted(this.exec(client, script), within));
  }

  private endpoint(login: SshLogin): Endpoint {
    const { address, port = 22, hostKey } = login;
    const trust = trustFor({ address, port, hostKey }, this.knownHosts);
    if (trust.offers.length === 0) {
      const way = `Set its \`hostKey\`, or check what \`ssh-keyscan -p ${port} ${address}\` prints and add it to \`knownHosts\``;
      throw new ProviderError(`machine.ssh: no host key is known for ${address}. ${way}`, "InvalidSettings");
    }
    return { address, port, trust, methods: authMethods(login) };
  }

  private exec(client: Client, script: string): Promise<string> {
    const { user = "root", sudo = user !== "root" } = this.login;
    const command = `${sudo ? `sudo -H -S -p ${PROMPT} ` : ""}sh -c '${receiver(Buffer.byteLength(script))}'`;
    return new Promise((resolve, reject) => {
      const lost = (reason: string) =>
        reject(new ProviderError(`the connection to ${this.address} was lost: ${reason}`, "Disconnected"));
      client.on("error", (error) => lost(error.message));
      client.exec(command, (error, channel) => {
        if (error) lost(messageOf(error));
        else this.converse(channel, script, lost).then(resolve, reject);
      });
    });
  }

  /** The password is sent only when sudo asks, and the script only once root is listening. */
  private converse(channel: ClientChannel, script: string, lost: (reason: string) => void): Promise<string> {
    const { user = "root", password, sudoPassword = password } = this.login;
    let [output, errors, started, answered] = ["", "", false, false];
    return new Promise((resolve, reject) => {
      const notRoot = (reason: string) =>
        reject(new ProviderError(`${user} cannot become root on ${this.address}: ${reason}`, "Login"));
      channel.setEncoding("utf8").on("data", (text: string) => {
        output = (output + text).slice(-MOST_OUTPUT);
        if (started || !output.includes(READY)) return;
        [output, errors, started] = ["", "", true];
        channel.end(script);
      });
      channel.stderr.setEncoding("utf8").on("data", (text: string) => {
        errors = (errors + text).slice(-SHOWN_OUTPUT);
        if (started || !errors.includes(PROMPT)) return;
        errors = "";
        if (answered) notRoot("sudo refuses the password");
        else if (sudoPassword === undefined) notRoot("sudo asks for a password; set `sudoPassword`");
        else channel.write(`${sudoPassword}\n`);
        answered = true;
      });
      channel.on("close", (status: number | null | undefined) => {
        const said = `${output.slice(-SHOWN_OUTPUT)}${errors}`.trim();
        if (typeof status !== "number") lost("the script did not end");
        else if (!started) notRoot(said);
        else if (status === 0) resolve(output);
        else reject(new ProviderError(`on ${this.address}: ${said || `exit status ${status}`}`, "ScriptFailed"));
      });
    });
  }
}

/** The script travels as input, so no process has it as an argument, and it is run only if all of it arrived. */
function receiver(bytes: number): string {
  return [
    `[ "$(id -u)" = 0 ] || { echo "set sudo to true" >&2; exit 1; }`,
    "file=$(mktemp /run/muster.XXXXXX) || exit",
    `trap "rm -f $file" EXIT; trap exit HUP PIPE TERM`,
    `echo ${READY.trim()}`,
    `cat >$file; [ "$(wc -c <$file)" -eq ${bytes} ] || exit`,
    `shell=$(sed -n "1s/^#!//p" $file)`,
    "cd /; ${shell:-sh} $file </dev/null",
  ].join("; ");
}

function overlay<T extends object>(base: object, over: T): T {
  return { ...base, ...(Object.fromEntries(Object.entries(over).filter(([, value]) => value !== undefined)) as T) };
}
