"""usage: run_cells.py CELL...

Runs the cells in a Jupyter kernel, and prints a JSON list of what each showed.
"""

import json
import sys

from jupyter_client import KernelManager

TIMEOUT = 100


def run(cell):
    parts = []

    def keep(message):
        content = message["content"]
        parts.append(
            content.get("text")
            or content.get("evalue")
            or content.get("data", {}).get("text/plain", "")
        )

    status = client.execute_interactive(
        cell, output_hook=keep, timeout=TIMEOUT, stop_on_error=False
    )["content"]["status"]
    return {"status": status, "output": "".join(parts)}


manager = KernelManager(transport="ipc", ip="kernel")
manager.start_kernel(stdout=sys.stderr)
client = manager.client()
client.start_channels()
try:
    client.wait_for_ready(TIMEOUT)
    print(json.dumps([run(cell) for cell in sys.argv[1:]]))
finally:
    client.stop_channels()
    manager.shutdown_kernel(now=True)
