"""Runs a function's real asset under awslambdaric, the client that Lambda's own Python runtime uses.

The client polls the Lambda Runtime API for events. A stand-in for that API listens on loopback.
"""

import importlib.util
import json
import queue
import subprocess
import sys
import threading
import time
import uuid
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

# What /var/runtime holds on Lambda: boto3, the client, and what those two require.
_RUNTIME_MODULES = (
    *("boto3", "botocore", "dateutil", "jmespath", "s3transfer", "six", "urllib3"),
    *("awslambdaric", "runtime_client", "simplejson", "snapshot_restore_py"),
)
_PATIENCE = 60


def runtime_folder(folder):
    """Fill a folder with links to the modules that Lambda provides, and to nothing else."""
    folder.mkdir()
    for spec in map(importlib.util.find_spec, _RUNTIME_MODULES):
        source = Path(spec.origin).parent if spec.submodule_search_locations else Path(spec.origin)
        (folder / source.name).symlink_to(source)
    return folder


class _RuntimeApi(BaseHTTPRequestHandler):
    def do_GET(self):
        assert self.path == "/2018-06-01/runtime/invocation/next"
        if (event := self.server.events.get()) is None:
            return
        headers = {
            "Lambda-Runtime-Aws-Request-Id": uuid.uuid4(),
            "Lambda-Runtime-Deadline-Ms": int((time.time() + self.server.function_timeout) * 1000),
            "Lambda-Runtime-Invoked-Function-Arn": "arn:aws:lambda:us-east-1:123456789012:function:test",
            "Content-Type": "application/json",
        }
        self._answer(200, event, headers)

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self._answer(202, b"{}", {})
        self.server.outcomes.put((self.path.rpartition("/")[2], json.loads(body)))

    def _answer(self, status, body, headers):
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_): ...


@contextmanager
def running(asset, runtime, handler, variables, timeout, log):
    """Start a function, and yield its invoker, which returns "response" or "error" and what the client posted."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _RuntimeApi) as api, log.open("ab") as output:
        api.events, api.outcomes, api.function_timeout = queue.Queue(), queue.Queue(), timeout
        threading.Thread(target=api.serve_forever, args=[0.01], daemon=True).start()
        own = {"AWS_LAMBDA_RUNTIME_API": f"127.0.0.1:{api.server_port}", "PYTHONPATH": f"{asset}:{runtime}"}
        # -S leaves out site-packages, and -B stands for Lambda's read-only disk.
        command = [sys.executable, "-S", "-B", "-m", "awslambdaric", handler]
        process = subprocess.Popen(command, cwd=asset, env=variables | own, stdout=output, stderr=output)

        def invoke(event):
            api.events.put(json.dumps(event).encode())
            return api.outcomes.get(timeout=_PATIENCE)

        try:
            yield invoke
        finally:
            process.kill()
            process.wait()
            api.events.put(None)
            api.shutdown()
