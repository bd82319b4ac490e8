"""A request as a row of numbers, and the keys under which jobs count as alike."""

import hashlib
import math
import re
from collections.abc import Callable

import numpy as np
import pandas as pd
from numba import njit
from numpy.typing import NDArray

from ingest.request import Request, Wishes

# Ids, counters and hashes, as people and workflow engines put them in names.
_VARYING = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|(?=[a-f]*\d)[0-9a-f]{6,}|\d+")
_NAME_CHARACTERS = 200


def name_stem(name: str) -> str:
    """`align_017` and `align_018` share the stem `align_#`."""
    return _VARYING.sub("#", name[:_NAME_CHARACTERS].lower())


def _code(text: str) -> float:
    """48 bits that a float64 holds exactly, the same in every process."""
    digest = hashlib.blake2b(text.encode(errors="replace"), digest_size=6).digest()
    return float(int.from_bytes(digest)) if text else math.nan


# Each column that is made from text: the Request field that it comes from, and how.
_FROM_TEXT: dict[str, tuple[str, Callable[[str], float]]] = {
    "user": ("user", _code),
    "account": ("account", _code),
    "partition": ("partition", _code),
    "name": ("name", lambda name: _code(name[:_NAME_CHARACTERS])),
    "stem": ("name", lambda name: _code(name_stem(name))),
    "work_dir": ("work_dir", _code),
    "size_hint": ("comment", lambda comment: Wishes.from_comment(comment).size),
    "named": ("name", lambda name: any(map(str.isalpha, name_stem(name)))),
}
_NUMBERS = ("limit_s", "cpus", "nodes", "gpus", "mem_mb", "array_size")
FIELDS = (*_FROM_TEXT, *_NUMBERS)
USER, ACCOUNT, PARTITION, NAME, STEM, WORK_DIR, SIZE_HINT, NAMED = range(len(_FROM_TEXT))
LIMIT, CPUS, NODES, GPUS, MEMORY, ARRAY_SIZE = range(len(_FROM_TEXT), len(FIELDS))

KEYS = {
    "user": (USER,),
    "stem": (USER, STEM),
    # "The same kind of job", wherever walltime says so. It leaves out the limit and the memory,
    # so that following our advice does not erase a job's history.
    "kind": (USER, STEM, CPUS, NODES, GPUS),
    "limit": (USER, LIMIT),
    "request": (USER, LIMIT, CPUS, NODES, GPUS, MEMORY, PARTITION, STEM, SIZE_HINT),
    "exact": (USER, LIMIT, CPUS, NODES, GPUS, MEMORY, PARTITION, NAME, WORK_DIR, SIZE_HINT),
    "account": (ACCOUNT,),
}
KEY_COUNT = len(KEYS)
BY_USER, BY_STEM, BY_KIND, BY_LIMIT, BY_REQUEST, BY_EXACT, BY_ACCOUNT = range(KEY_COUNT)
_KEY_FIELDS = np.array([[field in key for field in range(len(FIELDS))] for key in KEYS.values()])


def encode_request(request: Request) -> NDArray[np.float64]:
    """(1, FIELDS)."""
    text = [encode(getattr(request, field)) for field, encode in _FROM_TEXT.values()]
    return _settle(np.array([text + [getattr(request, field) for field in _NUMBERS]], np.float64))


def encode_jobs(jobs: pd.DataFrame) -> NDArray[np.float64]:
    """(jobs, FIELDS). Each distinct text is encoded once."""
    requests = np.empty((len(jobs), len(FIELDS)))
    for column, (field, encode) in enumerate(_FROM_TEXT.values()):
        which, texts = pd.factorize(jobs[field])
        requests[:, column] = np.array([*map(encode, texts.tolist()), math.nan])[which]
    requests[:, LIMIT:] = jobs[list(_NUMBERS)]
    return _settle(requests)


def kinds(requests: NDArray[np.float64]) -> NDArray[np.int64]:
    """A number for each encoded request, which is the same for jobs of the same kind."""
    return hash_keys(requests)[:, BY_KIND]


def kind_of(request: Request) -> int:
    return int(kinds(encode_request(request))[0])


@njit(cache=True, nogil=True)
def _settle(requests: NDArray[np.float64]) -> NDArray[np.float64]:
    """Resolve the spellings of one thing to one value."""
    for request in requests:
        if np.isnan(request[USER]):
            request[USER] = request[ACCOUNT]
        if not 0 < request[LIMIT] < np.inf:
            request[LIMIT] = np.nan
        if request[GPUS] == 0:
            request[GPUS] = np.nan
        if not request[ARRAY_SIZE] > 1:
            request[ARRAY_SIZE] = 1
    return requests


@njit(cache=True, nogil=True)
def hash_keys(requests: NDArray[np.float64]) -> NDArray[np.int64]:
    """(jobs, KEY_COUNT); 0 for the account's key where there is no account."""
    hashes = np.zeros((len(requests), KEY_COUNT), np.uint64)
    bits = requests.view(np.uint64)
    for job in range(len(requests)):
        for key in range(KEY_COUNT - np.isnan(requests[job, ACCOUNT])):
            mixed = np.uint64(key + 1)
            for field in range(requests.shape[1]):
                if _KEY_FIELDS[key, field]:
                    mixed += np.uint64(1) if np.isnan(requests[job, field]) else bits[job, field]
                    for _ in range(2):
                        mixed = (mixed ^ (mixed >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
            hashes[job, key] = mixed
    return hashes.view(np.int64)
