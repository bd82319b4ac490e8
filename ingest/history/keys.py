"""A request as a row of numbers, and the keys under which jobs count as alike."""

import hashlib
import math
from collections.abc import Callable

import numpy as np
import pandas as pd
from numba import njit
from numpy.typing import NDArray

from ingest.job_kinds import identify_jobs
from ingest.job_names import Identity, identity_of
from ingest.request import Request, Wishes


def _code(text: str) -> float:
    """48 bits that a float64 holds exactly, the same in every process."""
    digest = hashlib.blake2b(text.encode(errors="replace"), digest_size=6).digest()
    return float(int.from_bytes(digest)) if text else math.nan


# Each column that is made from one text: the Request field that it comes from, and how.
_FROM_TEXT: dict[str, tuple[str, Callable[[str], float]]] = {
    "user": ("user", _code),
    "account": ("account", _code),
    "partition": ("partition", _code),
    "qos": ("qos", _code),
    "work_dir": ("work_dir", _code),
    "size_hint": ("comment", lambda comment: Wishes.from_comment(comment).size),
}
_OF_IDENTITY = ("name", "stem", "named")  # the last is a job_names.Naming
_NUMBERS = ("limit_s", "cpus", "nodes", "gpus", "mem_mb", "array_size")
# A key's hash depends on the order of its fields, and saved models split on those hashes.
FIELDS = (
    "user", "account", "partition", "name", "stem", "work_dir", "size_hint", "named", "qos",
    *_NUMBERS,
)  # fmt: skip
USER, ACCOUNT, PARTITION, NAME, STEM, WORK_DIR, SIZE_HINT, NAMED, QOS = range(
    FIELDS.index("limit_s")
)
LIMIT, CPUS, NODES, GPUS, MEMORY, ARRAY_SIZE = map(FIELDS.index, _NUMBERS)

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
    row = {name: encode(getattr(request, field)) for name, (field, encode) in _FROM_TEXT.items()}
    row |= zip(_OF_IDENTITY, _encode_identity(identity_of(request)), strict=True)
    row |= {field: getattr(request, field) for field in _NUMBERS}
    return _settle(np.array([[row[field] for field in FIELDS]], np.float64))


def encode_jobs(jobs: pd.DataFrame) -> NDArray[np.float64]:
    """(jobs, FIELDS). Each distinct text is encoded once."""
    requests = np.empty((len(jobs), len(FIELDS)))
    for name, (field, encode) in _FROM_TEXT.items():
        which, texts = pd.factorize(jobs[field])
        codes = np.array([*map(encode, texts.tolist()), math.nan])
        requests[:, FIELDS.index(name)] = codes[which]
    identities, places = identify_jobs(jobs)
    encoded = np.array([*map(_encode_identity, identities)]).reshape(-1, len(_OF_IDENTITY))
    requests[:, [NAME, STEM, NAMED]] = encoded[places]
    requests[:, LIMIT:] = jobs[list(_NUMBERS)]
    return _settle(requests)


def _encode_identity(identity: Identity) -> tuple[float, ...]:
    return _code(identity.name), _code(identity.script), identity.naming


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


def number_groups(group_of_hash: dict[int, int], hashes: NDArray[np.int64]) -> NDArray[np.int32]:
    """Return each hash's group. One that `group_of_hash` lacks is added, with the next number."""
    which, distinct = pd.factorize(hashes.ravel())
    groups = [group_of_hash.setdefault(key, len(group_of_hash)) for key in distinct.tolist()]
    return np.array(groups, np.int32)[which].reshape(hashes.shape)


def hash_keys(requests: NDArray[np.float64]) -> NDArray[np.int64]:
    """(jobs, KEY_COUNT); 0 for the account's key where there is no account."""
    hashes = hash_fields(requests, _KEY_FIELDS)
    hashes[np.isnan(requests[:, ACCOUNT]), BY_ACCOUNT] = 0
    return hashes


@njit(cache=True, nogil=True)
def hash_fields(rows: NDArray[np.float64], key_fields: NDArray[np.bool_]) -> NDArray[np.int64]:
    """(rows, keys). `key_fields` is (keys, fields), and marks the fields that make up each key."""
    hashes = np.zeros((len(rows), len(key_fields)), np.uint64)
    bits = rows.view(np.uint64)
    for row in range(len(rows)):
        for key in range(len(key_fields)):
            mixed = np.uint64(key + 1)
            for field in range(rows.shape[1]):
                if key_fields[key, field]:
                    mixed += np.uint64(1) if np.isnan(rows[row, field]) else bits[row, field]
                    for _ in range(2):
                        mixed = (mixed ^ (mixed >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
            hashes[row, key] = mixed
    return hashes.view(np.int64)
