"""Asking a Prefect server, and running processes beside a test."""

import json
import os
import sys
import time
import urllib.request
from contextlib import contextmanager, suppress
from http import HTTPStatus
from urllib.error import HTTPError

import psutil

CTXROT = [sys.executable, "-m", "ctxrot_pipeline"]
_LOOPBACK = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def ask(server, path, body=None, method=None):
    data = None if body is None else json.dumps(body).encode()
    request = urllib.request.Request(
        server["PREFECT_API_URL"] + path, data, {"Content-Type": "application/json"}, method=method
    )
    deadline = time.monotonic() + 60
    while True:
        try:
            with _LOOPBACK.open(request, timeout=60) as response:
                return json.loads(response.read() or "null")
        except HTTPError as error:
            # The server answers so while its database is busy, and expects to be asked again.
            if error.code != HTTPStatus.SERVICE_UNAVAILABLE or time.monotonic() > deadline:
                raise
        time.sleep(0.2)


def runs_of(server, deployment):
    only = {"deployments": {"id": {"any_": [deployment]}}, "sort": "EXPECTED_START_TIME_ASC"}
    return ask(server, "/flow_runs/filter", only)


@contextmanager
def running(*command, env, log):
    with log.open("w") as stream:
        process = psutil.Popen(
            list(map(str, command)), env={**os.environ, **env}, stdout=stream, stderr=stream
        )
    try:
        yield process
    finally:
        with suppress(psutil.NoSuchProcess):
            for each in [*process.children(recursive=True), process]:
                with suppress(psutil.NoSuchProcess):
                    each.kill()
        process.wait()
