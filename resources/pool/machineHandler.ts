import { machineInputs } from "./inputs.js";
import { poolHandler } from "./poolHandler.js";

export const handler = poolHandler(machineInputs);
