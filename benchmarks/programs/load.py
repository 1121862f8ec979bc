"""A seeded load for serve.py, which sends each request when the last is answered.

python load.py PORT
"""

import http.client
import random
import sys
import time


def request(batch, tokens):
    connection = http.client.HTTPConnection("127.0.0.1", int(sys.argv[1]))
    connection.request("GET", f"/{batch}/{tokens}")
    connection.getresponse().read()
    return batch * tokens


rng = random.Random(0)
for batch in (1, 2, 4, 8):
    request(batch, 8)
started = time.perf_counter()
tokens = sum(request(rng.choice((1, 2, 4, 8)), rng.randint(16, 48)) for _ in range(30))
print(f"{tokens / (time.perf_counter() - started):.1f} tokens/s")
