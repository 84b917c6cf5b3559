"""How a running server answers while it is busy.

Run `probes` beside `terminator-llm serve`, and `joining` beside a model with a longer context, such
as HuggingFaceTB/SmolLM2-135M-Instruct.
"""

import argparse
import asyncio
import http.client
import itertools
import json
import random
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from typing import Any
from urllib.parse import urlsplit

import aiohttp


def completion(prompt_tokens: int, max_tokens: int) -> dict[str, Any]:
    prompt = random.choices(range(100, 1000), k=prompt_tokens)
    return {"prompt": prompt, "max_tokens": max_tokens, "ignore_eos": True, "stream": True}


def poll(url: str, rounds: int) -> dict[str, list[float]]:
    """Milliseconds for each request, its new connection included."""
    times: dict[str, list[float]] = {"/health": [], "/metrics": []}
    for _, path in itertools.product(range(rounds), times):
        time.sleep(0.01)
        began = time.perf_counter()
        connection = http.client.HTTPConnection(urlsplit(url).netloc)
        connection.request("GET", path)
        response = connection.getresponse()
        assert response.status == 200 and response.read()
        times[path].append((time.perf_counter() - began) * 1e3)
        connection.close()
    return times


async def probes(client: aiohttp.ClientSession, url: str) -> None:
    """Polls from a process of its own while 256 clients keep the batch and the queue full."""

    async def stream() -> None:
        while True:
            async with client.post(f"{url}/v1/completions", json=completion(64, 128)) as response:
                await response.read()

    with ProcessPoolExecutor(1) as pool:
        # Started before the load, so that it inherits none of its sockets.
        pool.submit(int).result()
        async with asyncio.TaskGroup() as tasks:
            load = [tasks.create_task(stream()) for _ in range(256)]
            await asyncio.sleep(1)
            times = await asyncio.wrap_future(pool.submit(poll, url, 500))
            for task in load:
                task.cancel()
    for path, spans in times.items():
        cuts = statistics.quantiles(spans, n=100)
        print(f"{path}: p50 {cuts[49]:.1f} ms, p99 {cuts[98]:.1f} ms, max {max(spans):.1f} ms")


async def joining(client: aiohttp.ClientSession, url: str) -> None:
    """Watches four running streams while a prompt of 4,096 tokens is read."""
    arrivals: list[list[float]] = [[] for _ in range(4)]

    async def stream(times: list[float]) -> None:
        body = completion(16, 2000) | {"return_token_ids": True}
        async with client.post(f"{url}/v1/completions", json=body) as response:
            async for line in response.content:
                if line.startswith(b"data: {") and json.loads(line[6:])["choices"][0]["token_ids"]:
                    times.append(time.perf_counter())

    async with asyncio.TaskGroup() as tasks:
        streams = [tasks.create_task(stream(times)) for times in arrivals]
        while min(map(len, arrivals)) < 20:
            await asyncio.sleep(0.01)
        began = time.perf_counter()
        async with client.post(f"{url}/v1/completions", json=completion(4096, 1)) as response:
            await response.read()
        ended = time.perf_counter()
        await asyncio.sleep(0.5)
        for task in streams:
            task.cancel()
    print(f"the prompt took {ended - began:.2f} s")
    for times in arrivals:
        gaps = [b - a for a, b in itertools.pairwise(times) if b > began and a < ended]
        print("seconds between a stream's tokens meanwhile:", *(f"{gap:.2f}" for gap in gaps))


async def main() -> None:
    cases = {"probes": probes, "joining": joining}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=cases)
    parser.add_argument("--url", default="http://127.0.0.1:8000")
    arguments = parser.parse_args()
    connector = aiohttp.TCPConnector(limit=0)
    async with aiohttp.ClientSession(connector=connector, raise_for_status=True) as client:
        await cases[arguments.case](client, arguments.url)


if __name__ == "__main__":
    asyncio.run(main())
