import { z } from "zod";

export const localSettings = z.strictObject({});
