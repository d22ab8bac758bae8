export { checkProvider, ConformanceError, type ConformanceReport } from "./conformance.js";
export { MemoryProvider, type MemoryProviderOptions, type MemoryStep } from "./memoryProvider.js";
export { sampleRequest } from "./sampleRequest.js";
export type { ConformanceOptions } from "./trial.js";
