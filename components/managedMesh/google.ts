// Google's resources and functions are named by token, with only their types taken from @pulumi/gcp. The engine finds
// the provider, so this also works in the plugin, which cannot load a project's packages.
import type * as gcp from "@pulumi/gcp";
import * as pulumi from "@pulumi/pulumi";
import { messageOf } from "../../support/log.js";

interface Functions {
  "gcp:container/getCluster:getCluster": [gcp.container.GetClusterArgs, gcp.container.GetClusterResult];
  "gcp:gkehub/getMembership:getMembership": [gcp.gkehub.GetMembershipArgs, gcp.gkehub.GetMembershipResult];
  "gcp:gkehub/getFeature:getFeature": [gcp.gkehub.GetFeatureArgs, gcp.gkehub.GetFeatureResult];
}

interface Resources {
  "gcp:gkehub/membership:Membership": gcp.gkehub.MembershipArgs;
  "gcp:gkehub/feature:Feature": gcp.gkehub.FeatureArgs;
  "gcp:gkehub/featureMembership:FeatureMembership": gcp.gkehub.FeatureMembershipArgs;
}

class GoogleResource extends pulumi.CustomResource {}

export function declareGoogle<Token extends keyof Resources>(
  token: Token,
  name: string,
  args: Resources[Token],
  options: pulumi.CustomResourceOptions,
): pulumi.CustomResource {
  return new GoogleResource(token, name, args, options);
}

/** Resolves to nothing when Google has no such thing. */
export async function lookUp<Token extends keyof Functions>(
  token: Token,
  args: Functions[Token][0],
  parent: pulumi.Resource,
): Promise<Functions[Token][1] | undefined> {
  try {
    const result = (await pulumi.runtime.invoke(token, args, { parent })) as Functions[Token][1] | undefined;
    // A missing membership is an empty answer, not an error. So is any answer of a provider whose settings are unknown.
    return Object.keys(result ?? {}).length > 0 ? result : undefined;
  } catch (error) {
    const message = messageOf(error);
    // A plugin that cannot be downloaded is "not found" too.
    if (/not ?found|Error 404/i.test(message) && !/\bplugin\b/.test(message)) return undefined;
    throw error;
  }
}
