name: muster-waves
description: One stack a cluster. index.mts drives them through the Automation API.
runtime: nodejs
