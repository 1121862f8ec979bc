"""A server of a 1B decoder with a graph for each batch size, for load.py. It runs until it is interrupted.

python serve.py PORT
"""

import contextlib
import functools
import http.server
import sys

import models
import torch


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        batch, tokens = map(int, self.path.split("/")[1:])
        for _ in range(tokens):
            replays[batch]()
            torch.cuda.synchronize()
        self.send_response_only(200)
        self.end_headers()


def step(tokens):
    tokens.copy_(model(tokens).argmax(-1))


models.on_gpu()
with torch.inference_mode(), contextlib.suppress(KeyboardInterrupt):
    model, latest = models.Decoder(models.LLAMA_1B, batch=8, cached=512), torch.zeros(8, 1, dtype=torch.long)
    replays = {batch: models.graphed(functools.partial(step, latest[:batch])) for batch in (8, 4, 2, 1)}
    http.server.HTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
