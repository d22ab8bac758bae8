import { z } from "zod";
import { duration, flag, versionText } from "../../inputs/fields.js";
import { clusterInputs } from "../../kube/kubeconfig.js";

export const BOOTSTRAP_CHART = "bootstrap-secrets";

function dnsLabel(most: number) {
  const error = `expected up to ${most} lower-case letters, digits and "-", with a letter or digit at each end`;
  return z.string().regex(new RegExp(`^[a-z0-9]([-a-z0-9]{0,${most - 2}}[a-z0-9])?$`), { error });
}

const releaseName = () =>
  z.string().regex(/^(?=.{1,53}$)[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$/, {
    error: 'expected up to 53 lower-case letters, digits, "-" and ".", with a letter or digit at each end',
  });

const location = () =>
  z
    .string()
    .trim()
    .min(1, { error: "is empty" })
    .refine((text) => !/^\w+:\/\/[^/]*:[^/]*@/.test(text), { error: "holds a password; put it in credentials" });

const valuesFile = location().refine((text) => !/^\w{2,}:\/\//.test(text), {
  error: "expected a path, not a URL. Fetch it in the program and pass it as values",
});

const adopt = flag()
  .default(false)
  .describe("Takes over a release of this name that something else installed. Without it, such a release is an error.");

const credentials = z
  .strictObject({
    username: z.string().min(1).describe("The user's name."),
    password: z.string().min(1).describe("The password or access token.").meta({ secret: true }),
  })
  .meta({ typeName: "ChartCredentials" });

const releaseFields = {
  name: releaseName().describe("The release's name, unique in the sequence."),
  chart: location().describe(
    "A folder, an archive, a chart's name in `repository`, an archive's URL or an `oci://` reference.",
  ),
  repository: location()
    .regex(/^(https?|oci):\/\/[^/]/, { error: "expected a URL that starts with https://, http:// or oci://" })
    .optional()
    .describe("The URL of the chart repository or OCI registry that holds `chart`."),
  version: versionText()
    .trim()
    .optional()
    .describe("The version or range of versions of a chart from a repository or registry.")
    .meta({ defaultText: "the newest at each run" }),
  namespace: dnsLabel(63).default("default").describe("The release's namespace, which is made if it is missing."),
  values: z
    .record(z.string(), z.unknown())
    .optional()
    .describe("Values, which override those of `valuesFiles`. Always stored as a secret."),
  valuesFiles: z.array(valuesFile).optional().describe("Paths of YAML files with values. A later file wins."),
  showValues: flag()
    .default(false)
    .describe(
      "Prints old and new values in a preview, except a Secret's data and whatever a Pulumi secret feeds. Without it, only their paths are printed.",
    ),
  timeout: duration()
    .refine((ms) => ms >= 1000, { error: 'expected at least "1s"' })
    .prefault("5m")
    .describe("How long each hook, and then the workloads, may take. Also how long a pending release is waited for."),
  wait: flag().default(true).describe("Waits until the release's workloads are ready and its Jobs have finished."),
  adopt,
  credentials: credentials.optional().describe("The login for the repository or registry."),
  caFile: location().optional().describe("The path of the CA certificates of a private repository or registry."),
  plainHttp: flag()
    .optional()
    .describe("Reaches an OCI registry without TLS.")
    .meta({ defaultText: "only for a registry on this machine that has no TLS" }),
};

export const chartInputs = z
  .strictObject({
    ...releaseFields,
    needs: z
      .array(z.string())
      .optional()
      .describe("The earlier charts that this one waits for. With an empty list it waits only for `bootstrap`.")
      .meta({ defaultText: "every earlier chart" }),
  })
  .meta({ typeName: "Chart" });

const bootstrapToken = z
  .strictObject({
    token: z
      .string()
      .trim()
      .regex(/^[a-z0-9]{6}\.[a-z0-9]{16}$/, { error: "expected 6 of a-z and 0-9, a dot, then 16 more" })
      .describe("The token, as `kubeadm token generate` prints it.")
      .meta({ secret: true }),
    description: z.string().optional().describe("What the token is for."),
    expiration: z.iso
      .datetime({ offset: true, error: 'expected a time such as "2030-01-31T12:00:00Z"' })
      .optional()
      .describe("When the token stops working, in RFC 3339 form.")
      .meta({ defaultText: "never" }),
    groups: z
      .array(
        z.string().regex(/^system:bootstrappers:[a-z0-9:-]{0,255}[a-z0-9]$/, {
          error: 'expected a group such as "system:bootstrappers:workers"',
        }),
      )
      .optional()
      .describe("The groups that the token has besides `system:bootstrappers`.")
      .meta({ defaultText: "the group that `kubeadm join` needs" }),
  })
  .meta({ typeName: "BootstrapToken" });

const bootstrapInputs = z
  .strictObject({
    tokens: z
      .array(bootstrapToken)
      .refine((tokens) => new Set(tokens.map(({ token }) => token.slice(0, 6))).size === tokens.length, {
        error: "two tokens start with the same six characters, which are a token's id",
        when: ({ issues }) => issues.length === 0,
      })
      .optional()
      .describe("Tokens for machines that are joined from outside. A NodePool makes its own."),
    name: releaseName()
      .default(BOOTSTRAP_CHART)
      .describe("The release's name in `kube-system`. A second sequence with `bootstrap` needs another."),
    adopt,
  })
  .meta({ typeName: "Bootstrap" });

const sequenceFields = {
  ...clusterInputs,
  beforeNodes: flag()
    .default(false)
    .describe(
      "For charts that nodes need in order to join. While the cluster has no worker, they are installed without waiting for pods and uninstalled without hooks.",
    ),
};

export const chartSequenceInputs = z
  .strictObject({
    ...sequenceFields,
    bootstrap: bootstrapInputs
      .optional()
      .describe(
        "Installs the bundled `bootstrap-secrets` chart before all others: RBAC for TLS bootstrap, and tokens.",
      ),
    charts: z.array(chartInputs).optional().describe("The charts, in the order of installation."),
  })
  .describe("Helm releases, installed and upgraded in order and removed in reverse.");

const releaseSummary = z
  .strictObject({
    name: z.string().describe("The release's name."),
    namespace: z.string().describe("The release's namespace."),
    chart: z.string().describe("The chart's name."),
    version: z.string().describe("The chart's version."),
    appVersion: z.string().optional().describe("The version of the application in the chart."),
    revision: z.int().describe("Helm's revision number."),
    status: z.string().describe("Helm's status, which is `deployed` after every successful run."),
  })
  .meta({ typeName: "Release" });

export const chartSequenceOutputs = z.strictObject({
  releases: z.array(releaseSummary).describe("The releases, in the sequence's order."),
  kubeconfig: z
    .string()
    .describe("The kubeconfig at the chosen context. It resolves once every release is ready.")
    .meta({ secret: true }),
});

/** What the component tells a release about the program. Pulumi stores a change of these without an update. */
const notes = {
  secretPaths: z.array(z.array(z.union([z.string(), z.number()]))).optional(),
  /** On the sequence's first release. */
  chartNames: z.array(z.string()).optional(),
  /** The names in the sequence's `aliases`, of which a provider sees no trace under `--replace`. */
  sequenceAliases: z.array(z.string()).optional(),
};
export const NOTES = Object.keys(notes);

/** The inputs of the resource behind one of the user's charts, and behind the bundled one. */
export const chartReleaseInputs = z.strictObject({ ...sequenceFields, ...notes, ...releaseFields });
export const bootstrapReleaseInputs = z.strictObject({ ...sequenceFields, ...notes, bootstrap: bootstrapInputs });

export type ReleaseSummary = z.output<typeof releaseSummary>;
