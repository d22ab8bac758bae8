import type { ResourceHandler } from "../handler.js";

export declare const handler: ResourceHandler;
