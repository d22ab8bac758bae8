import * as pulumi from "@pulumi/pulumi";
import { type ClusterChoice, loadKubeconfig } from "../kube/kubeconfig.js";
import type { ResourceOptions } from "../resources/hosts/resourceOptions.js";
import type { ResourceKind } from "../resources/kinds.js";
import type { ForwardedOptions } from "./resourceOptions.js";

/** How a host names the resource that does a component's work, and what it adds to the inputs. */
export type Host = (kind: ResourceKind) => { type: string; inputs?: pulumi.Inputs };

/**
 * What `pulumi.dynamic.Resource` registers, with the provider's text written out. Serialising a closure would load the
 * TypeScript compiler on every run, and its text would change with Pulumi's version. This one names no path and loads
 * the installed package, so fixes reach old stacks.
 */
const dynamicHost: Host = (kind) => ({
  type: `pulumi-nodejs:dynamic/muster:${kind}`,
  inputs: {
    __provider: `exports.handler = () => require("node:module").createRequire(process.cwd() + "/")("pulumi-muster/runtime").dynamicProvider("${kind}");`,
  },
});

let host = dynamicHost;

/** For the plugin, which serves the children of its components itself. */
export function useHost(other: Host): void {
  host = other;
}

export interface ChildOptions extends pulumi.CustomResourceOptions, ForwardedOptions {
  parent: pulumi.ComponentResource;
}

export type Child<Outputs> = pulumi.CustomResource & { readonly [Key in keyof Outputs]: pulumi.Output<Outputs[Key]> };

/** Declares the resource that does a component's work. Its `kubeconfig` is always secret. */
export function createChild<Outputs>(
  kind: ResourceKind,
  name: string,
  inputs: pulumi.Inputs,
  outputKeys: (keyof Outputs & string)[],
  options: ChildOptions,
): Child<Outputs> {
  const { type, inputs: hostInputs } = host(kind);
  const properties = {
    ...Object.fromEntries(outputKeys.map((key) => [key, undefined])),
    ...inputs,
    ...(inputs.kubeconfig !== undefined && { kubeconfig: pulumi.secret<unknown>(inputs.kubeconfig) }),
    ...hostInputs,
    ...optionsAsInput(options),
    ...organizationAsInput(),
    // As an Output it would depend on the component, and so on all its children, which would wait for each other.
    componentUrn: new Promise((resolve) => options.parent.urn.apply(resolve)),
  };
  const provider = options.parent.getProvider(type) ?? explicitProvider(type);
  return new ChildResource(type, name, properties, { ...options, provider }) as Child<Outputs>;
}

function optionsAsInput({ replaceOnChanges = [], customTimeouts, hasImport, refusals = [] }: ForwardedOptions) {
  const resourceOptions: ResourceOptions = {
    ...(replaceOnChanges.length > 0 && { replaceOnChanges }),
    ...(customTimeouts && { customTimeouts }),
    ...(hasImport && { import: true }),
    ...(refusals.length > 0 && { refusals }),
  };
  return Object.keys(resourceOptions).length > 0 ? { resourceOptions } : {};
}

/** URNs lack the organisation, and only programs can read it. A backend without any reports "organization". */
function organizationAsInput() {
  try {
    const stackOrganization = pulumi.getOrganization();
    return stackOrganization === "organization" ? {} : { stackOrganization };
  } catch {
    // A user's unit test, whose mocks need not name one.
    return {};
  }
}

const DYNAMIC_PACKAGE = "pulumi-nodejs";
class DynamicProvider extends pulumi.ProviderResource {}
/** By stack, since the Automation API runs many programs in one process. */
const dynamicProviders = new WeakMap<pulumi.Resource, DynamicProvider>();

/** Pulumi's SDK has no class for the dynamic provider, so a stack that forbids default providers gets one from us. */
function explicitProvider(type: string): pulumi.ProviderResource | undefined {
  const stack = pulumi.runtime.getStackResource();
  if (!stack || !type.startsWith(`${DYNAMIC_PACKAGE}:`)) return undefined;
  const setting = new pulumi.Config("pulumi").get("disable-default-providers") || "[]";
  const disabled = (JSON.parse(setting) as string[]).map((name) => name.trim());
  if (!disabled.includes("*") && !disabled.includes(DYNAMIC_PACKAGE)) return undefined;
  if (!dynamicProviders.has(stack)) dynamicProviders.set(stack, new DynamicProvider(DYNAMIC_PACKAGE, "muster"));
  return dynamicProviders.get(stack);
}

class ChildResource extends pulumi.CustomResource {}

/**
 * The kubeconfig at its chosen context, once the children are done. It waits on their ids, which stay known in the
 * preview of an update; any other output would show everything downstream as changing.
 */
export function kubeconfigAfter(
  children: pulumi.CustomResource[],
  { kubeconfig, context }: { [Key in keyof ClusterChoice]?: pulumi.Input<ClusterChoice[Key]> },
): pulumi.Output<string> {
  const choice = pulumi.output({ kubeconfig, context, ids: children.map((child) => child.id) });
  return pulumi.secret(choice.apply((resolved) => loadKubeconfig(resolved).text));
}
