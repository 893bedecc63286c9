"""Serves a model from two replicas on this machine. Usage: serve_on_ray.py [MODEL [PORT]]"""

import sys

import ray
from nybble.ray_serve import application
from ray import serve

model = sys.argv[1] if len(sys.argv) > 1 else "HuggingFaceTB/SmolLM2-135M-Instruct"
port = int(sys.argv[2]) if len(sys.argv) > 2 else 8000

# With address="auto" the replicas would spread over a cluster that is already running.
ray.init(address="local", num_cpus=2, include_dashboard=False, object_store_memory=2**28)
serve.start(http_options={"host": "127.0.0.1", "port": port})
serve.run(application(model, replicas=2, threads=1), blocking=True)
