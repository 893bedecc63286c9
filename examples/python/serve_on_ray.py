"""Serves a model from two replicas on this machine. Usage: serve_on_ray.py [MODEL [PORT]]"""

import sys

from nybble.ray_serve import application, start_local
from ray import serve

model = sys.argv[1] if len(sys.argv) > 1 else "HuggingFaceTB/SmolLM2-135M-Instruct"
port = int(sys.argv[2]) if len(sys.argv) > 2 else 8000

start_local(port, num_cpus=2, object_store_memory=2**28)
serve.run(application(model, replicas=2, threads=1), blocking=True)
