apiVersion: v2
name: search
description: The seven objects of test/workload, and a Secret
version: 1.0.0
