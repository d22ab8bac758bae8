import type { InputFailure } from "../../inputs/parse.js";
import { type Distribution, DISTRIBUTIONS, RKE2 } from "../../support/distributions.js";
import { plainVersion } from "../../support/versions.js";
import type { KubeletSettings } from "../model/joinSettings.js";
import { minorOf } from "./hostChecks.js";

const FIRST_WITH_BOOTSTRAP_TOKENS = 27;
const FIRST_WITH_KUBELET_DROP_INS = 32;

/** A pool's inputs, each absent where it is not known yet. `method` is the key of `join`. */
interface Known {
  method?: string;
  server?: string;
  version?: string;
  kubelet?: KubeletSettings;
}

/** What contradicts a join by k3s or RKE2, or needs one. */
export function k3sFaults({ method, server, version, kubelet }: Known): InputFailure[] {
  const distribution = DISTRIBUTIONS.find(({ name }) => name === method);
  const faults: Record<string, string | false | undefined> = {
    version: version && versionFault(version, distribution),
  };
  if (distribution) {
    faults[`join.${distribution.name}.server`] =
      distribution === RKE2 &&
      /:6443\/*$/.test(server ?? "") &&
      "6443 is the API server's port, and RKE2 agents register at port 9345";
    faults["kubelet.approveServingCertificates"] =
      kubelet?.approveServingCertificates &&
      `${distribution.title} servers sign kubelets' serving certificates themselves; leave it out`;
    faults["kubelet.config"] =
      Object.keys(kubelet?.config ?? {}).length > 0 &&
      minorOf(version ?? "") < FIRST_WITH_KUBELET_DROP_INS &&
      `needs ${distribution.title} 1.${FIRST_WITH_KUBELET_DROP_INS} or later; use kubelet.flags`;
  }
  return Object.entries(faults).flatMap(([property, reason]) => (reason ? { property, reason } : []));
}

function versionFault(version: string, joined: Distribution | undefined): string | undefined {
  const named = DISTRIBUTIONS.find(({ suffix }) => version.includes(suffix));
  if (named && named !== joined) {
    return `${version} is a release of ${named.title}; use join.${named.name}, or write "${plainVersion(version)}"`;
  }
  if (!joined) return undefined;
  if (version.split(".").length < 3)
    return `join.${joined.name} needs the patch number, as in "v${version}.1${joined.suffix}1"`;
  if (minorOf(version) >= FIRST_WITH_BOOTSTRAP_TOKENS) return undefined;
  return `join.${joined.name} needs 1.${FIRST_WITH_BOOTSTRAP_TOKENS} or later`;
}
