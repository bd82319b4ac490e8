"""The Lua module in a real Lua 5.1, against a server that the test scripts."""

import json
import shutil
import socket
import subprocess
import tempfile
import threading
from pathlib import Path

import pytest

from scheduler_ext.admin.setup import hook_module
from scheduler_ext.hook.protocol import Action, Reply, read_question
from tests.slurm.cluster import require

# The module's clock moves only when the test says, and its 20 ms become `scale` times as long.
DRIVER = """
local socket = require("socket")
now, timeouts = 0, {}
socket.gettime = function() now = now + tick; return now end
local unix = require("socket.unix")
package.loaded["socket.unix"] = function()
    local real = unix()
    return setmetatable({}, {__index = function(_, name)
        return function(_, argument, mode)
            if name == "settimeout" then
                timeouts[#timeouts + 1], argument = argument, argument * scale
            end
            return real[name](real, argument, mode)
        end
    end})
end
said = {}
slurm = {log_info = function() end}
function slurm.log_user(...) said[#said + 1] = string.format(...) end
job = {user_name = "al", comment = "walltime=auto", time_limit = 60, time_min = 4294967294}
tick, scale = 0, 500
function load_hook() _, walltime = pcall(dofile, arg[1]) end
function submit() pcall(walltime, job) end
"""
UNANSWERED = "walltime: walltime=auto left the time limit as it is: the service gave no answer"


class Hook:
    def __init__(self, folder):
        self.socket, self.module = folder / 'odd "\\ path.sock', folder / "walltime.lua"
        self.module.write_text(hook_module(self.socket))
        self.questions = []
        self.listener = socket.socket(socket.AF_UNIX)

    def listen(self):
        self.listener.bind(str(self.socket))
        self.listener.listen(64)

    def answer(self, *replies):
        def serve():
            for reply in replies:
                with self.listener.accept()[0] as connection:
                    self.questions.append(read_question(connection))
                    connection.sendall(reply.encode() if isinstance(reply, Reply) else reply)

        self.listen()
        threading.Thread(target=serve, daemon=True).start()

    def run(self, code="load_hook() submit()", show="job.time_limit"):
        """The value of `show`, and what the user was told."""
        script = f'{DRIVER}\n{code}\nprint({show})\nio.write(table.concat(said, "\\n"))'
        done = subprocess.run(
            ["lua5.1", "-", self.module], input=script, capture_output=True, text=True, check=True
        )
        value, _, said = done.stdout.partition("\n")
        return json.loads(value), said


@pytest.fixture
def hook():
    require(shutil.which("lua5.1"), "lua5.1 and lua-socket")
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        hook = Hook(Path(folder))
        with hook.listener:
            yield hook


def test_a_good_reply_sets_the_limit_and_is_shown_as_text(hook):
    hook.answer(Reply(Action.SET_LIMIT, 10, "100%s sure\n%d 'x'\x1b[2J"))
    assert hook.run() == (10, "100%s sure\n%d 'x'?[2J")
    assert hook.questions[0]["user_name"] == "al"


@pytest.mark.parametrize(
    "reply",
    [
        b"",
        b"WT1 time      10",
        b"WT1 time      10     9\nshort",
        b"WT1 time      10 99999\n" + b"x" * 99_999,
        b"WT1 time      10     4\n\x1b[2J",
        b"WT2 time      10     0\n",
        b"WT1 time     -10     0\n",
        b"WT1 time     1e1     0\n",
        b"WT1 time       0     0\n",
        b"WT1 time      61     2\nup",
        b"WT1 kill      10     0\n",
        bytes(range(256)),
    ],
    ids=range(12),
)
@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_a_bad_reply_changes_nothing(hook, reply):
    hook.answer(reply)
    limit, said = hook.run()
    assert limit == 60
    assert said == ("" if reply.startswith(b"WT1 kill") else UNANSWERED)


@pytest.mark.parametrize(
    ("job", "said"),
    [("job.comment = nil", ""), ("job.comment = 'auto'", ""), ("job.time_min = 20", UNANSWERED)],
)
def test_no_reply_can_set_a_limit_unasked_or_one_that_slurm_rejects(hook, job, said):
    hook.answer(Reply(Action.SET_LIMIT, 10, "set"))
    assert hook.run(f"{job} load_hook() submit()") == (60, said)


@pytest.mark.parametrize(("time_min", "delay_s"), [(5, 120), (4294967294, 0)])
def test_no_reply_delays_a_job_for_long_or_one_without_a_time_min(hook, time_min, delay_s):
    hook.answer(Reply(Action.DELAY, 999_999))
    job = f"job.time_min, job.begin_time = {time_min}, 0 os.time = function() return 0 end"
    assert hook.run(f"{job} load_hook() submit()", "job.begin_time") == (delay_s, "")


def test_all_steps_share_one_deadline_of_20_ms(hook):
    hook.answer(Reply(Action.SET_LIMIT, 10, "set"))
    show = 'string.format("[%d, %s]", job.time_limit, table.concat(timeouts, ","))'
    (limit, *timeouts), _ = hook.run("tick = 0.006 load_hook() submit()", show)
    assert timeouts == pytest.approx([0.014, 0.008, 0.002])
    assert limit == 60


def test_a_hung_service_is_asked_three_times_then_once_in_ten_seconds(hook):
    hook.listen()
    burst = "for _ = 1, 20 do submit() end"
    assert hook.run(f"scale = 1 load_hook() {burst} now = 11 {burst}") == (
        60,
        "\n".join([UNANSWERED] * 40),
    )
    hook.listener.setblocking(False)
    for _ in range(4):
        hook.listener.accept()[0].close()
    with pytest.raises(BlockingIOError):
        hook.listener.accept()


def test_failures_are_reported_when_the_service_is_back(hook):
    hook.answer(b"", b"", Reply(), Reply())
    hook.run("load_hook() for _ = 1, 4 do submit() end")
    assert [question["failures"] for question in hook.questions] == ["0", "1", "2", "0"]
    assert "last_call_s" in hook.questions[3]


@pytest.mark.parametrize(
    "fault",
    [
        "package.loaded['socket.unix'] = nil package.cpath = ''",
        "os.remove(arg[1])",
        "local file = io.open(arg[1], 'w') file:write('return function( oops') file:close()",
    ],
)
def test_without_lua_socket_or_the_module_jobs_pass_unchanged(hook, fault):
    hook.answer(Reply(Action.SET_LIMIT, 10, "set"))
    assert hook.run(f"{fault} load_hook() submit()") == (60, "")


def test_only_the_head_of_a_script_is_sent(hook):
    hook.answer(Reply())
    hook.run("job.script, job.environment = ('x'):rep(4e6), {} load_hook() submit()")
    assert len(hook.questions[0]["script"]) == 4096
