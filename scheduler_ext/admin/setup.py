"""`walltime setup`: plans the files of an installation, and writes them; never a site's own."""

import json
import os
import pwd
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

from ingest import WalltimeError
from ingest.atomic import PRIVATE, PUBLIC, write_atomically
from scheduler_ext.safety.guards import PROLOG_LINE
from scheduler_ext.state import State

_OURS = "Written by `walltime setup`: edits here will be lost"
_CALL = r"(?m)^(?!\s*--).*pcall\(\s*walltime\s*,"
_MAX_SOCKET_BYTES = 107
_UNITS = ("walltime.service", "walltime-nightly.service", "walltime-nightly.timer")


@dataclass(frozen=True, slots=True)
class PlannedFile:
    path: Path
    text: str

    @property
    def current(self) -> str | None:
        return self.path.read_text("utf-8", "replace") if self.path.exists() else None

    @property
    def action(self) -> str:
        if (current := self.current) is None:
            return "create"
        return "update" if current != self.text and _OURS in current else "keep"


@dataclass(frozen=True, slots=True)
class Setup:
    state: State
    user: pwd.struct_passwd
    files: tuple[PlannedFile, ...]
    next_steps: tuple[str, ...]

    def write(self) -> None:
        self.state.folder.parent.mkdir(parents=True, exist_ok=True)
        self.state.folder.mkdir(mode=0o700, exist_ok=True)
        self.state.folder.chmod(0o700)
        for file in self.files:
            if file.action != "keep":
                file.path.parent.mkdir(parents=True, exist_ok=True)
                access = PRIVATE if file.path == self.state.config_file else PUBLIC
                # slurmctld loads a changed script at once, so it must never find half of one.
                write_atomically(file.path, file.text, access)
        if os.geteuid() == 0:
            for path in (self.state.folder, *self.state.own_paths()):
                os.lchown(path, self.user.pw_uid, self.user.pw_gid)


def slurm_folder() -> Path:
    return Path(os.environ.get("SLURM_CONF") or "/etc/slurm/slurm.conf").parent


def hook_module(socket: Path) -> str:
    source = files("scheduler_ext.hook").joinpath("walltime.lua").read_text("utf-8")
    return source.replace('"@SOCKET@"', _lua_string(socket))


def hook_lines(slurm_dir: Path) -> str:
    """How to call the hook from a site's own script."""
    return (
        f"Add to {slurm_dir / 'job_submit.lua'}, at the top:\n"
        f"    {_load_line(slurm_dir)}\n"
        "and in slurm_job_submit, just before it returns slurm.SUCCESS:\n"
        "    pcall(walltime, job_desc)\n"
        "and in slurm_job_modify, in the same place:\n"
        "    pcall(walltime, job_desc, job_rec)"
    )


def plan_setup(state: State, slurm_dir: Path, prefix: Path, user: str | None, cron: bool) -> Setup:
    slurm_dir, prefix = slurm_dir.absolute(), prefix.absolute()
    _check_places(state, slurm_dir)
    conf_file = slurm_dir / "slurm.conf"
    conf = _read_conf(conf_file)
    account = _account(user or _setting(conf, "SlurmUser"))
    program = Path(sys.argv[0]).absolute()
    if program.name != "walltime":
        program = Path(sys.executable).with_name("walltime")
    slurm_bin = str(Path(shutil.which("scontrol") or "/usr/bin/scontrol").parent)
    path = ":".join(dict.fromkeys((slurm_bin, "/usr/bin", "/bin")))
    environment = f"SLURM_CONF={conf_file}", f"PATH={path}"

    def filled(name: str, quote: Callable[[str], str] = str) -> str:
        values = {
            "LOAD": _load_line(slurm_dir),
            "USER": account.pw_name,
            "ENVIRONMENT": "env " * name.endswith(".cron") + " ".join(map(quote, environment)),
            "WALLTIME": quote(str(program)),
            "STATE": quote(str(state.folder)),
        }
        template = files("scheduler_ext.admin").joinpath("files", name).read_text("utf-8")
        return re.sub(r"@([A-Z]+)@", lambda match: values[match[1]], template)

    script = PlannedFile(slurm_dir / "job_submit.lua", filled("job_submit.lua"))
    planned = [
        PlannedFile(state.config_file, filled("walltime.toml")),
        PlannedFile(slurm_dir / "walltime.lua", hook_module(state.socket)),
        script,
    ]
    for unit in _UNITS[:1] if cron else _UNITS:
        planned.append(PlannedFile(prefix / "etc/systemd/system" / unit, filled(unit, _unit_word)))
    if cron:
        text = filled("walltime.cron", lambda word: shlex.quote(word).replace("%", r"\%"))
        planned.append(PlannedFile(prefix / "etc/cron.d/walltime", text))

    walltime = "walltime %s --state " + shlex.quote(str(state.folder)).replace("%", "%%")
    steps = [f"Learn from accounting:\n    {walltime % 'nightly'}"]
    if os.geteuid() == 0 and account.pw_uid and not _can_run(account, program):
        steps.insert(
            0,
            f"{account.pw_name} cannot run {program}. Install walltime, and its Python, outside "
            "any home folder, and run setup again.",
        )
    if not calls_hook_on_updates(script.current or script.text):
        steps.append(hook_lines(slurm_dir))
    plugins = [name for name in _setting(conf, "JobSubmitPlugins").split(",") if name]
    if not any(name.endswith("lua") for name in plugins):
        line = f"JobSubmitPlugins={','.join([*plugins, 'lua'])}"
        steps.append(f"Install lua-socket, set {line} in {conf_file}, and restart slurmctld.")
    elif planned[1].action == "update":
        steps.append(
            f"Make slurmctld load the new module:\n    touch {shlex.quote(str(script.path))}"
        )
    units = "walltime" if cron else "walltime walltime-nightly.timer"
    steps.append(
        f"Start the service:\n    systemctl daemon-reload && systemctl enable --now {units}"
    )
    if not _setting(conf, "PrologSlurmctld"):
        steps.append(
            f"Only for stage soft, add this to {conf_file}, so that backfilled jobs are told the "
            f"right SLURM_JOB_END_TIME:\n    {PROLOG_LINE}"
        )
    steps.append(f"Check it all:\n    {walltime % 'doctor'}")
    return Setup(state, account, tuple(planned), tuple(steps))


def calls_hook(script: str) -> bool:
    return bool(re.search(_CALL, script))


def calls_hook_on_updates(script: str) -> bool:
    return bool(re.search(rf"{_CALL}\s*\w+\s*,", script))


def _can_run(account: pwd.struct_passwd, program: Path) -> bool:
    with suppress(OSError):
        return not subprocess.run(
            [program, "--help"], capture_output=True, user=account.pw_uid, group=account.pw_gid
        ).returncode
    return False


def _check_places(state: State, slurm_dir: Path) -> None:
    if not slurm_dir.is_dir():
        raise WalltimeError(f"no folder {slurm_dir}; name slurm.conf's folder with --slurm-dir")
    if len(os.fsencode(state.socket)) > _MAX_SOCKET_BYTES:
        raise WalltimeError(
            f"a socket's path may have {_MAX_SOCKET_BYTES} bytes, and {state.socket} has more; "
            f"choose a shorter --state, or set service.socket in {state.config_file}"
        )
    if re.search(r"[\n$]", f"{state.folder}{slurm_dir}"):
        raise WalltimeError("systemd cannot take a path with a line break or a $ in it")
    # The folder is about to be made private and given to Slurm's user.
    strangers = set(state.folder.glob("*")) - set(state.own_entries())
    is_ours = state.config_file.exists() or (state.folder / "jobs.sqlite").exists()
    if not is_ours and strangers - {state.folder / "lost+found"}:
        raise WalltimeError(f"{state.folder} holds other files; give walltime a folder of its own")


def _read_conf(path: Path, depth: int = 3) -> str:
    """slurm.conf with what it includes. Setup must work while slurmctld is down."""
    if not (depth and path.is_file()):
        return ""
    return re.sub(
        r"(?im)^\s*include\s+(\S+)",
        lambda match: _read_conf(path.parent / match[1], depth - 1),
        path.read_text("utf-8", "replace"),
    )


def _setting(conf: str, name: str) -> str:
    return ["", *re.findall(rf'(?im)^\s*{name}\s*=\s*"?([^\s#"]*)', conf)][-1]


def _account(name: str) -> pwd.struct_passwd:
    try:
        return pwd.getpwnam(name) if name else pwd.getpwuid(os.geteuid())
    except KeyError:
        raise WalltimeError(f"there is no user {name!r}; name Slurm's user with --user") from None


def _load_line(slurm_dir: Path) -> str:
    return f"local _, walltime = pcall(dofile, {_lua_string(slurm_dir / 'walltime.lua')})"


def _lua_string(path: Path) -> str:
    escaped = re.sub(rb"[^\w/.-]", lambda match: b"\\%03d" % match[0][0], os.fsencode(path))
    return f'"{escaped.decode()}"'


def _unit_word(word: str) -> str:
    plain = re.fullmatch(r"[\w/.:=-]+", word)
    return word if plain else json.dumps(word, ensure_ascii=False).replace("%", "%%")
