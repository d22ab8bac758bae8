apiVersion: v2
name: web
description: A web server with a Job that runs before it is uninstalled
version: 1.0.0
