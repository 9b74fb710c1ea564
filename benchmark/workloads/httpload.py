"""Usage: httpload.py SEED ROUNDS. Loads drivers/http.c, and prints a checksum of its answers.

The server's output is this program's input, and its input is descriptor 3.
"""

import asyncio
import os
import random
import re
import socket
import sys
import urllib.parse
import zlib

CONNECTIONS, PIPELINED = 16, 60
HEADERS = [
    "User-Agent: Mozilla/5.0 (X11; Linux x86_64)",
    "Accept: text/html,application/xml;q=0.9,*/*;q=0.8",
    "Accept-Language: en-GB,en;q=0.7",
    "Accept-Encoding: gzip, deflate",
    "Cookie: basket=51f0c2a7; theme=dark",
    "Referer: http://localhost/search?page=2",
    "Cache-Control: max-age=0",
    "Connection: keep-alive",
]


def words() -> str:
    return "".join(random.choices("etaoinshrdlucmfwyp  &<é", k=random.randint(3, 30)))


def fields() -> str:
    return urllib.parse.urlencode({f"field{i}": words() for i in range(random.randint(1, 8))})


def request() -> str:
    rest = "HTTP/1.1\r\nHost: localhost\r\n" + "".join(f"{h}\r\n" for h in random.sample(HEADERS, random.randint(3, 8)))
    kind = random.random()
    if kind < 0.5:
        return f"GET /search?{fields()} {rest}\r\n"
    if kind < 0.75:
        body = fields()
        return f"POST /form {rest}Content-Length: {len(body)}\r\n\r\n{body}"
    if kind < 0.9:
        chunks = "".join(f"{len(line) + 1:x}\r\n{line}\n\r\n" for line in fields().split("&"))
        return f"PUT /lines {rest}Transfer-Encoding: chunked\r\n\r\n{chunks}0\r\n\r\n"
    return f"HEAD /old/{urllib.parse.quote(words())} {rest}\r\n"


async def visit(port: int, rounds: int) -> int:
    requests, checksum = [request() for _ in range(4 * PIPELINED)], 0
    for _ in range(rounds):
        first = checksum % (len(requests) - PIPELINED)
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        # Waking this client for each answer would cost the server more than the answer does.
        writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, 1 << 15)
        writer.write("".join(requests[first : first + PIPELINED] + ["GET / HTTP/1.0\r\n\r\n"]).encode())
        answers, dates = re.subn(rb"Date: .*\n", b"", await reader.read())
        writer.close()
        if dates != PIPELINED:
            sys.exit(f"httpload: {dates} answers to {PIPELINED} requests")
        checksum = zlib.crc32(answers, checksum)
    return checksum


async def main() -> None:
    random.seed(int(sys.argv[1]))
    port = int(input())
    print(*await asyncio.gather(*(visit(port, int(sys.argv[2])) for _ in range(CONNECTIONS))), flush=True)
    os.write(3, b".")


asyncio.run(main())
