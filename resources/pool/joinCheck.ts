import { z } from "zod";
import { hasUnknowns, InputError, type InputFailure, isRecord } from "../../inputs/parse.js";
import type { JoinEndpoint } from "../../lifecycle/join/discovery.js";
import { k3sFaults } from "../../lifecycle/join/k3sReview.js";
import { checkJoin, checkKubeletConfig, warnOfJoinAddress } from "../../lifecycle/join/review.js";
import type { Log } from "../../support/log.js";
import type { PoolSpec } from "../../lifecycle/model/spec.js";
import type { Template } from "../../lifecycle/model/template.js";
import type { Properties } from "../handler.js";
import { nodePoolInputs } from "./inputs.js";

const { version, join, kubelet, rollout } = nodePoolInputs.shape;
const joinInputs = z.object({ version, join, rollout });

/** The keys are known in a preview even where their values are not. */
export function checkKubeletKeys(inputs: Properties, olds: Properties | undefined, log: Log): InputFailure[] {
  const configOf = (kubelet: unknown) => (isRecord(kubelet) ? kubelet.config : undefined);
  return checkKubeletConfig(configOf(inputs.kubelet), configOf(olds?.kubelet), log);
}

/** What contradicts k3s or RKE2. It needs no cluster, and looks at whichever of the inputs are known. */
export function checkK3sInputs(inputs: Properties): InputFailure[] {
  const known = <Schema extends z.ZodType>(schema: Schema, value: unknown) =>
    hasUnknowns(value) ? undefined : schema.safeParse(value).data;
  if (inputs.join !== undefined && !isRecord(inputs.join)) return [];
  const [method, settings] = Object.entries(inputs.join ?? {}).find(([, value]) => value) ?? [];
  return k3sFaults({
    method,
    server: isRecord(settings) ? known(z.string(), settings.server) : undefined,
    version: known(version, inputs.version),
    kubelet: known(kubelet, inputs.kubelet),
  });
}

/** Throws `InputError` for a join that is new and cannot work. */
export function reviewJoin(
  { spec, template }: { spec: PoolSpec; template: Template },
  endpoint: JoinEndpoint,
  olds: Properties | undefined,
  log: Log,
): void {
  const method = template.traits.defaultJoin ?? "kubelet";
  const summary = ({
    version,
    join,
    rollout,
  }: Pick<PoolSpec, "version" | "join"> & { rollout: { strategy: string } }) => ({
    version,
    join: join ?? { [method]: {} },
    inPlace: rollout.strategy === "inPlace",
  });
  const stored = joinInputs.safeParse(olds).data;
  warnOfJoinAddress(template.join, endpoint, log);
  const failures = checkJoin(summary(spec), stored && summary(stored), endpoint.serverVersion, log);
  if (failures.length > 0) throw new InputError(failures);
}
