import { flag } from "../../inputs/fields.js";
import type { Placement } from "../contract.js";

/** The settings that choose between spot and on-demand machines. Spread them into a provider's own. */
export const spotFields = {
  spot: flag()
    .optional()
    .describe("Whether to ask for spot machines, which the cloud may reclaim. Changing it replaces the machines.")
    .meta({ defaultText: "false" }),
  onDemandFallback: flag()
    .optional()
    .describe("With `spot`, whether to use on-demand machines where there is no spot machine of any listed size.")
    .meta({ defaultText: "true" }),
};

export interface PlacementChoices {
  zones?: string[];
  sizes?: string[];
  spot?: boolean;
  onDemandFallback?: boolean;
}

/** Best first: every spot placement before any on-demand one, and a size in every zone before the next size. */
export function expandPlacements({ zones, sizes, spot, onDemandFallback = true }: PlacementChoices): Placement[] {
  const markets = spot ? (onDemandFallback ? [true, false] : [true]) : [false];
  return markets.flatMap((spot) =>
    distinctOrAny(sizes).flatMap((size) =>
      distinctOrAny(zones).map((zone) => ({ ...(zone && { zone }), ...(size && { size }), spot })),
    ),
  );
}

function distinctOrAny(values: string[] | undefined): (string | undefined)[] {
  return values?.length ? [...new Set(values)] : [undefined];
}
