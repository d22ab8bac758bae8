import { join } from "node:path";
import { parseInputs } from "../../inputs/parse.js";
import type { ReleaseSpec } from "../../lifecycle/charts/release.js";
import type { Properties } from "../handler.js";
import { BOOTSTRAP_CHART, bootstrapReleaseInputs, chartReleaseInputs } from "./inputs.js";

const BOOTSTRAP_TIMEOUT_MS = 60_000;
const KUBEADM_GROUP = "system:bootstrappers:kubeadm:default-node-token";

export const schemaOf = (inputs: Properties) => ("bootstrap" in inputs ? bootstrapReleaseInputs : chartReleaseInputs);

/** The bundled chart's path is worked out here, so the state holds none of this machine's. */
export function specOf(inputs: Properties): ReleaseSpec {
  const parsed = parseInputs(schemaOf(inputs), inputs);
  if (!("bootstrap" in parsed)) return parsed;
  const { name, adopt, tokens = [] } = parsed.bootstrap;
  return {
    name,
    adopt,
    namespace: "kube-system",
    chart: join(__dirname, "../../../charts", BOOTSTRAP_CHART),
    values: {
      tokens: tokens.map(({ token, groups = [KUBEADM_GROUP], ...rest }) => {
        const [id, secret] = token.split(".");
        return { id, secret, groups, ...rest };
      }),
    },
    secretPaths: tokens.map((_, index) => ["values", "tokens", index, "secret"]),
    timeout: BOOTSTRAP_TIMEOUT_MS,
    // It has no workloads, and the API server honours its objects at once.
    wait: false,
    beforeNodes: false,
  };
}
