const fs = require("node:fs");

/** Never ends and ignores its signal, unless the file that CALM_FILE names exists. */
exports.afterDrain = () => (fs.existsSync(process.env.CALM_FILE ?? "") ? undefined : new Promise(() => {}));
