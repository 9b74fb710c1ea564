"""Arguments: SEED ROUNDS. Standard-library work on generated inputs."""

import ast
import collections
import dataclasses
import difflib
import fractions
import heapq
import pickle
import pprint
import random
import re
import sys
import textwrap
import tomllib
import zlib


@dataclasses.dataclass(order=True)
class Record:
    name: str
    score: int
    tags: list[str]


def word() -> str:
    return "".join(random.choices("abcdefgh", k=random.randint(2, 5)))


def text() -> object:
    lines = textwrap.wrap(" ".join(word() for _ in range(4000)), 60)
    edited = [re.sub(r"\b(a\w)(\w+)", lambda m: m[2] + m[1].upper(), line) for line in lines]
    counts = collections.Counter(re.findall(r"\w+", " ".join(edited)))
    return counts.most_common(20), list(difflib.unified_diff(lines, edited))


def records() -> object:
    rows = sorted(Record(word(), random.randrange(1000), [word(), word()]) for _ in range(400))
    rows = pickle.loads(pickle.dumps(rows))
    config = "".join(f"[[row]]\nname = {r.name!r}\nscore = {r.score}\ntags = {r.tags}\n" for r in rows)
    return pprint.pformat(tomllib.loads(config)), [dataclasses.asdict(r) for r in rows]


def expression(depth: int) -> str:
    if depth == 0:
        return random.choice(["x", str(random.randrange(99))])
    form = random.choice(["({} + {})", "({} * {})", "max({}, {})", "({} if x % 3 else {})"])
    return form.format(expression(depth - 1), expression(depth - 1))


def compiler() -> object:
    results: list[object] = []
    for _ in range(50):
        source = ast.unparse(ast.parse(f"[{expression(4)} for x in range(20)]"))
        try:
            results.append(sum(fractions.Fraction(1, n) for n in eval(source)))
        except ZeroDivisionError:
            results.append(None)
    return results


def paths() -> object:
    size = 3000
    edges = [[(random.randrange(size), random.random()) for _ in range(4)] for _ in range(size)]
    best: dict[int, float] = {}
    queue = [(0.0, 0)]
    while queue:
        distance, node = heapq.heappop(queue)
        if node not in best:
            best[node] = distance
            for target, length in edges[node]:
                heapq.heappush(queue, (distance + length, target))
    return best


seed, rounds = map(int, sys.argv[1:])
random.seed(seed)
for part in text, records, compiler, paths:
    print(part.__name__, zlib.crc32(repr([part() for _ in range(rounds)]).encode()))
