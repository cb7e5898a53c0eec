apiVersion: v2
name: miniflux
description: The feed reader Miniflux, on a PostgreSQL database that exists already
version: 0.1.0
appVersion: 2.2.0
kubeVersion: ">=1.30.0-0"
