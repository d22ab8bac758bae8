import { z } from "zod";
import { flag, kubernetesVersion, looseText, oneKeyOf } from "../../inputs/fields.js";
import { type Distribution, DISTRIBUTIONS, K3S, RKE2 } from "../../support/distributions.js";
import { agentConfig, agentToken } from "./k3sSettings.js";
import { intendedField } from "./kubeletFields.js";

// These settings are hashed into a pool's revision, so none of them has a default filled in.

export const DEFAULT_MIRROR = "https://dl.k8s.io/release";

const commands = () => z.array(z.string().refine((text) => !text.includes("\0"), "expected text with no NUL in it"));

const common = {
  server: z
    .string()
    .regex(/^(https:\/\/)?[\w.:[\]-]+(\/[\w./-]*)?$/, 'expected an address such as "https://10.0.0.1:6443"')
    .optional()
    .describe("The API server's address as machines reach it.")
    .meta({ defaultText: "from kube-public/cluster-info, else the kubeconfig" }),
  caCertificate: z
    .string()
    .optional()
    .describe("The cluster's certificate authority, as PEM or as the base64 of it.")
    .meta({ defaultText: "from kube-public/cluster-info, else the kubeconfig" }),
  before: commands().optional().describe("Shell commands that run as root before the join. A failure stops it."),
  after: commands().optional().describe("Shell commands that run as root after the join."),
};

const installing = {
  mirror: z
    .string()
    .regex(/^(https?:\/\/[^\s@/?#]+|file:\/\/)(\/[^\s?#]*)?$/, "expected an https, http or file URL with no password")
    .optional()
    .describe(
      "Where machines download Kubernetes binaries and their checksums. It needs the same layout as the default.",
    )
    .meta({ defaultText: DEFAULT_MIRROR }),
  sandboxImage: z
    .string()
    .regex(/^[\w][\w.:/@-]*$/, 'expected an image such as "registry.k8s.io/pause:3.10"')
    .optional()
    .describe("The pause image. It has no effect if the machine has a custom containerd configuration.")
    .meta({ defaultText: "containerd's" }),
  cniPlugins: flag()
    .optional()
    .describe(
      "Whether a machine needs the reference CNI plugins. Turn it off where they cannot be installed and the " +
        "network plugin installs its own. Changing it replaces no machine.",
    )
    .meta({ defaultText: "true" }),
  nodeName: z
    .enum(["machine", "hostname", "fqdn"])
    .meta({ typeName: "NodeNameSource" })
    .optional()
    .describe("What a Node is named after.")
    .meta({ defaultText: "machine" }),
};

const kubeletJoin = z.strictObject({ ...common, ...installing }).meta({ typeName: "KubeletJoin" });

const kubeadmJoin = z
  .strictObject({
    ...common,
    ...installing,
    kubeadmVersion: kubernetesVersion()
      .optional()
      .describe("The version of kubeadm, which may be newer than the kubelet's.")
      .meta({ defaultText: "the control plane's minor version" }),
    ignorePreflightErrors: z
      .array(z.string())
      .optional()
      .describe("kubeadm's preflight checks whose errors are only warnings, such as `SystemVerification`."),
  })
  .meta({ typeName: "KubeadmJoin" });

const eksJoin = z
  .strictObject({
    ...common,
    clusterName: z.string().min(1).describe("The name of the EKS cluster."),
    serviceCidr: z
      .union([z.cidrv4(), z.cidrv6()], { error: 'expected an address range such as "10.100.0.0/16"' })
      .meta({ schemaType: "string" })
      .describe("The cluster's Service CIDR."),
    featureGates: z
      .record(z.string(), flag())
      .optional()
      .describe("Feature gates of nodeadm, such as `InstanceIdNodeName`."),
  })
  .meta({ typeName: "EksJoin" });

const k3sJoin = (distribution: Distribution, server: { description: string; defaultText: string }) =>
  z.strictObject({
    ...common,
    server: common.server.unwrap().optional().meta(server),
    agentToken: agentToken(distribution)
      .optional()
      .describe("The cluster's agent token. A server token is refused. Changing it replaces no machine.")
      .meta({ secret: true, defaultText: "a short-lived bootstrap token for each machine" }),
    config: agentConfig(distribution)
      .optional()
      .describe("More options of the agent, as in its `config.yaml`, such as `kube-proxy-arg`."),
    mirror: installing.mirror
      .unwrap()
      .optional()
      .describe("Where machines download releases and their checksums. It needs the same layout as the default.")
      .meta({ defaultText: distribution.mirror }),
    nodeName: installing.nodeName,
  });

const scriptJoin = z
  .strictObject({
    ...common,
    template: z
      .string()
      .refine((text) => text.trim() !== "" && !text.includes("\0"), "expected the text of a script")
      .describe("A script for root, with placeholders such as `{{server}}` and `{{token}}`.")
      .meta({ secret: true }),
    raw: flag()
      .optional()
      .describe("The filled-in template is the user data itself, for an image that reads its own format.")
      .meta({ defaultText: "true for a template that starts with #cloud-config" }),
  })
  .meta({ typeName: "ScriptJoin" });

export const joinSettings = oneKeyOf({
  kubelet: kubeletJoin.optional().describe("Plain TLS bootstrap: the kubelet joins with a token of its own."),
  kubeadm: kubeadmJoin.optional().describe("`kubeadm join`, for a cluster that kubeadm created."),
  eks: eksJoin.optional().describe("nodeadm, on the Amazon Linux 2023 images for EKS."),
  k3s: k3sJoin(K3S, {
    description: "A server's address as machines reach it.",
    defaultText: "from kube-public/cluster-info, else the kubeconfig",
  })
    .meta({ typeName: "K3sJoin" })
    .optional()
    .describe("The k3s agent, for a k3s cluster."),
  rke2: k3sJoin(RKE2, {
    description: "A server's registration address as machines reach it, such as `https://10.0.0.1:9345`.",
    defaultText: "the API server's host, at port 9345",
  })
    .meta({ typeName: "Rke2Join" })
    .optional()
    .describe("The RKE2 agent, for an RKE2 cluster."),
  script: scriptJoin.optional().describe("Your own script, for any other distribution."),
}).meta({ typeName: "Join" });

const SET_ELSEWHERE: Record<string, string> = {
  "node-labels": "use `labels`",
  "register-with-taints": "use `taints`",
  registerWithTaints: "use `taints`",
  "hostname-override": "it would give every Node the same name; use the join method's `nodeName`",
  config: "use `kubelet.config`",
  kubeconfig: "the join sets it",
  "bootstrap-kubeconfig": "the join sets it",
};

const withoutDashes = (name: string) => name.replace(/^--?/, "");

function kubeletKey(pattern: RegExp, accepted: (key: string) => string) {
  return z.string().superRefine((key, context) => {
    const name = withoutDashes(key);
    if (!pattern.test(key)) context.addIssue(`expected ${accepted(key)}`);
    else if (Object.hasOwn(SET_ELSEWHERE, name)) context.addIssue(`cannot be set here: ${SET_ELSEWHERE[name]}`);
  });
}

export const kubeletSettings = z
  .strictObject({
    config: z
      .record(
        kubeletKey(
          /^[a-z][A-Za-z\d]*$/,
          (key) => `a KubeletConfiguration field such as "${intendedField(key) ?? "maxPods"}"`,
        ),
        z.unknown(),
      )
      .optional()
      .describe("KubeletConfiguration fields, such as `maxPods`."),
    flags: z
      .record(
        kubeletKey(/^-{0,2}[a-z][a-z\d_-]*$/, () => 'the name of a flag, such as "cloud-provider"'),
        looseText(),
      )
      .transform((flags) =>
        Object.fromEntries(Object.entries(flags).map(([name, value]) => [withoutDashes(name), value])),
      )
      .optional()
      .describe("More command-line flags, by name."),
    approveServingCertificates: flag()
      .optional()
      .describe(
        "Approves a kubelet's request for a serving certificate, for its own name and addresses only, so that " +
          "metrics-server can verify it. New machines get `serverTLSBootstrap`. Changing it replaces no machine.",
      )
      .meta({ defaultText: "false" }),
  })
  .meta({ typeName: "KubeletSettings" });

export type JoinSettings = z.output<typeof joinSettings>;
export type KubeletSettings = z.output<typeof kubeletSettings>;
export type JoinMethod<Name extends keyof JoinSettings> = NonNullable<JoinSettings[Name]>;

/** A join by the agent of k3s or RKE2. */
export interface K3sJoin {
  distribution: Distribution;
  settings: JoinMethod<"k3s" | "rke2">;
}

export function k3sJoinOf(join: JoinSettings | undefined): K3sJoin | undefined {
  return DISTRIBUTIONS.flatMap((distribution) => {
    const settings = join?.[distribution.name];
    return settings ? { distribution, settings } : [];
  })[0];
}

/** A kubelet asks for a serving certificate only with `serverTLSBootstrap`. */
export function kubeletConfigOf(kubelet: KubeletSettings | undefined): Record<string, unknown> {
  return { ...(kubelet?.approveServingCertificates && { serverTLSBootstrap: true }), ...kubelet?.config };
}

/** `join` and `kubelet` without the settings that need no new machine, for the revision. */
export function hashedInputs({ join, kubelet }: { join?: JoinSettings; kubelet?: KubeletSettings }) {
  const methods = Object.entries(join ?? {}).map(
    ([name, method]) => [name, method && { ...method, cniPlugins: undefined, agentToken: undefined }] as const,
  );
  return { join: Object.fromEntries(methods), kubelet: { ...kubelet, approveServingCertificates: undefined } };
}
