"""The tests' reader and writer of JSON Lines."""

import gzip
import json

import msgspec


def read_jsonl(path):
    content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    return [json.loads(line) for line in content.splitlines()]


def write_jsonl(path, records):
    path.write_bytes(msgspec.json.Encoder().encode_lines(records))
    return path
