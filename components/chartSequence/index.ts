export { ChartSequence } from "./chartSequence.js";
export type { ReleaseSummary } from "../../resources/release/inputs.js";
