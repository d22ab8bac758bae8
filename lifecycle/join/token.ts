import type { V1Secret } from "@kubernetes/client-node";
import type { KubeApi } from "../../kube/api.js";
import { refOf, Secrets, SYSTEM_NAMESPACE } from "../../kube/kinds.js";
import { ignoring } from "../../kube/transport.js";
import { randomText } from "../../support/identifiers.js";
import { LABEL } from "../model/labels.js";

export const TOKEN_GROUP = "system:bootstrappers:kubeadm:default-node-token";
// Covers a difference between our clock and the API server's.
const MARGIN_MS = 600_000;

/** A pool's bootstrap tokens, one for each machine that has yet to join. */
export class JoinTokens {
  private constructor(
    private readonly owner: string,
    private readonly secrets: Map<string, V1Secret[]>,
  ) {}

  static async read(api: KubeApi, owner: string): Promise<JoinTokens> {
    const { items } = await api.list(Secrets, { namespace: SYSTEM_NAMESPACE, labelSelector: `${LABEL.pool}=${owner}` });
    return new JoinTokens(
      owner,
      Map.groupBy(items, (secret) => secret.metadata?.labels?.[LABEL.machine] ?? ""),
    );
  }

  get machines(): string[] {
    return [...this.secrets.keys()];
  }

  /** The machine's token, valid beyond `deadline`. It keeps the one it has, which it may be booting with. */
  async ensure(api: KubeApi, machine: string, deadline: number): Promise<string> {
    const expiration = encode(new Date(deadline + MARGIN_MS).toISOString().replace(/\.\d+/, ""));
    const [existing] = this.secrets.get(machine) ?? [];
    const extended =
      existing && (await api.patch(Secrets, refOf(existing), { data: { expiration } }).catch(ignoring(404)));
    const secret = extended ?? (await this.create(api, machine, expiration));
    return `${decode(secret.data?.["token-id"])}.${decode(secret.data?.["token-secret"])}`;
  }

  async revoke(api: KubeApi, machine: string): Promise<void> {
    for (const secret of this.secrets.get(machine) ?? []) await api.delete(Secrets, refOf(secret));
    this.secrets.delete(machine);
  }

  private async create(api: KubeApi, machine: string, expiration: string): Promise<V1Secret> {
    const id = randomText(6);
    const secret = {
      metadata: {
        name: `bootstrap-token-${id}`,
        namespace: SYSTEM_NAMESPACE,
        labels: { [LABEL.pool]: this.owner, [LABEL.machine]: machine },
      },
      type: "bootstrap.kubernetes.io/token",
      data: {
        description: encode(`Joins the machine ${machine}`),
        "token-id": encode(id),
        "token-secret": encode(randomText(16)),
        "usage-bootstrap-authentication": encode("true"),
        "usage-bootstrap-signing": encode("true"),
        "auth-extra-groups": encode(TOKEN_GROUP),
        expiration,
      },
    };
    // A conflict is our own create, whose response was lost, or rarely another token with the same id.
    const stored = (await api.create(Secrets, secret).catch(ignoring(409))) ?? (await api.get(Secrets, refOf(secret)));
    if (stored?.data?.["token-secret"] !== secret.data["token-secret"]) return this.create(api, machine, expiration);
    this.secrets.set(machine, [secret]);
    return secret;
  }
}

const encode = (text: string) => Buffer.from(text).toString("base64");
const decode = (data = "") => Buffer.from(data, "base64").toString();
