#!/usr/bin/env python3
"""Stands in for llama-server. It appends its flags and each request to the file of --log."""

import argparse
import json
import os
from http.server import ThreadingHTTPServer

from mock_inference import OpenAiHandler, event

parser = argparse.ArgumentParser()
for flag in "-m", "--host", "-t", "-tb", "-np", "--threads-http", "-c", "--log", "--fault":
    parser.add_argument(flag)
parser.add_argument("--port", type=int)
parser.add_argument("-rtr", action="store_true")
options = parser.parse_args()


def log(entry: dict) -> None:
    with open(options.log, "ab", buffering=0) as file:
        file.write(json.dumps(entry).encode() + b"\n")


class Handler(OpenAiHandler):
    def do_GET(self):
        self.reply(200, [b'{"data": [{"id": "mock"}]}'])

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        log(body)
        if options.fault == "error":
            return self.reply(500, [b'{"error": {"message": "a lone byte"}}'])
        prompt, self.server.last_prompt, last = (
            body["prompt"],
            body["prompt"],
            self.server.last_prompt,
        )
        cached = len(os.path.commonprefix([prompt, last])) if body["cache_prompt"] else 0
        count = body["max_tokens"] - (options.fault == "short")
        usage = {"prompt_tokens": len(prompt), "completion_tokens": count}
        usage["prompt_tokens_details"] = {"cached_tokens": cached + (options.fault == "cache")}
        last_event = event({"choices": [{"text": "", "finish_reason": "length"}], "usage": usage})
        self.reply(200, [event({"choices": [{"text": "a"}]})] * count + [last_event])


class Server(ThreadingHTTPServer):
    request_queue_size = 64
    authorization = None
    last_prompt: list[int] = []


log(vars(options) | {"pid": os.getpid()})
if options.fault == "crash":
    raise SystemExit("out of memory")
Server((options.host, options.port), Handler).serve_forever()
