import { chartInputs } from "../../resources/release/inputs.js";
import type { Route } from "../resourceOptions.js";

/** The route to the release of the chart at this index, or with -1, to that of `bootstrap`. */
export function routeToRelease(index: number): Route {
  return (path) => {
    const [key, position = "*", field = "*", ...rest] = path;
    if (key === "bootstrap") return index < 0 ? [path] : [];
    if (key !== "charts") return [path];
    if (index < 0 || (position !== "*" && position !== index)) return [];
    // Another name is another resource, so it never shows as a change.
    const fields = (field === "*" ? Object.keys(chartInputs.shape) : [field]).filter((each) => each !== "name");
    return fields.map((each) => [each, ...rest]);
  };
}
