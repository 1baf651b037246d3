"""The digests under which embeddings are stored. Every command loads this module, so it imports no tokenizer."""

import hashlib

MAX_PASSAGE_CHARACTERS = 2000


def hash_passage(text: str) -> str:
    return hashlib.blake2b(text.encode(), digest_size=16).hexdigest()


def hash_example(example: str) -> str:
    return hash_passage(example[:MAX_PASSAGE_CHARACTERS])
