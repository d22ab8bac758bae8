// The built-in providers, each under its key in `machine`. After adding one, run scripts/generate.
export { local } from "./local/settings.js";
export { ssh } from "./ssh/settings.js";
export { aws } from "./aws/settings.js";
export { gcp } from "./gcp/settings.js";
export { azure } from "./azure/settings.js";
export { aks } from "./aks/settings.js";
export { hetzner } from "./hetzner/settings.js";
