"""The forks that answer the hook, with an advisor that only says who it is."""

import tempfile
import time
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

from scheduler_ext.hook.advisor import Response
from scheduler_ext.hook.answerer import Answerers
from scheduler_ext.hook.protocol import Reply, ask


def advisor_named(name):
    def answer(question, now, release=None):
        if question["event"] == "submit":  # a fork's warming up
            time.sleep(0.05)
        return Response(Reply(text=name))

    return SimpleNamespace(
        answer=answer,
        guard=SimpleNamespace(site=SimpleNamespace(partitions={})),
        auto=SimpleNamespace(overdue_at=time.time() + 3600),
        jobs=None,
    )


def test_after_a_replacement_only_the_new_fork_answers(tmp_path, monkeypatch):
    monkeypatch.setattr("scheduler_ext.hook.answerer._LAST_ANSWER_S", 60)  # for a busy machine
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # a socket's path must be short
        path = Path(folder, "hook.sock")
        with closing(Answerers(path)) as answerers:
            for name in ("first", "second", "third"):
                answerers.replace(advisor_named(name), tmp_path, give_back=lambda: 0)
                assert ask(str(path), {"event": "modify"}, timeout_s=60).text == name
