"""Each function starts a runner in a folder and yields the flags that send a job to it."""

import contextlib
import json
import socket
import subprocess
import sys
import sysconfig
import time
from pathlib import Path

CHECKOUT = Path(__file__).parents[2]
TOOLS = CHECKOUT / ".tools"


@contextlib.contextmanager
def embedded(folder):
    yield [
        "--runner=FnApiRunner",
        "--direct_num_workers=2",
        "--direct_running_mode=multi_processing",
    ]


@contextlib.contextmanager
def flink(folder):
    # Beam keeps handing bundles to a dead worker for as long as any task of the job holds it, and
    # for environment_cache_millis more. So restart all tasks, and only after that time.
    settings = {
        "jobmanager.execution.failover-strategy": "full",
        "restart-strategy.type": "fixed-delay",
        "restart-strategy.fixed-delay.attempts": 3,
        "restart-strategy.fixed-delay.delay": "10 s",
    }
    (folder / "config.yaml").write_text("".join(f"{k}: {v}\n" for k, v in settings.items()))
    command = [
        "java",
        "-Xmx3g",
        # Jobs are short: the optimising compiler would cost more than it saves.
        "-XX:TieredStopAtLevel=1",
        f"-Djava.io.tmpdir={folder}",
        "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
        "--add-opens=java.base/java.lang=ALL-UNNAMED",
        "--add-opens=java.base/java.util=ALL-UNNAMED",
        f"--class-path={TOOLS}/flink/*",
        "org.apache.beam.runners.flink.FlinkJobServerDriver",
        "--flink-master=[local]",
        f"--flink-conf-dir={folder}",
        "--artifact-port=0",
        "--expansion-port=-1",
        f"--artifacts-dir={folder}/artifacts",
        "--job-port",
    ]
    with _job_server(command, folder) as flags:
        yield [
            *flags,
            f"--setup_file={CHECKOUT}/setup.py",
            "--parallelism=2",
            "--sdk_worker_parallelism=2",
            "--environment_cache_millis=5000",
        ]


@contextlib.contextmanager
def prism(folder):
    uv = Path(sys.executable).with_name("uv")
    build = [uv, "build", "--quiet", "--offline", "--no-build-isolation", "--out-dir", folder]
    subprocess.run([*build, "--python", sys.executable, CHECKOUT], check=True)
    (wheel,) = folder.glob("*.whl")
    with _job_server([TOOLS / "prism", "-serve_http=false", "-job_port"], folder) as flags:
        yield [*flags, f"--extra_package={wheel}"]


@contextlib.contextmanager
def _job_server(command, folder):
    """Runs `command PORT`. Its workers are processes of their own, which lack tft_ext."""
    if [name for _, name in socket.if_nameindex() if name != "lo"]:
        raise RuntimeError("job servers listen on every interface; use `make test-runners`.")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = probe.getsockname()
    worker = {
        "command": str(Path(__file__).with_name("worker.sh")),
        "env": {
            "BASE_PYTHON": sys.executable,
            "BOOT": str(TOOLS / "container"),
            "DEPENDENCIES": sysconfig.get_path("purelib"),
            "WORKERS": str(folder),
        },
    }
    with subprocess.Popen([*command, str(address[1])], cwd=folder) as server:
        try:
            _wait_until_listening(server, address)
            yield [
                "--runner=PortableRunner",
                "--job_endpoint={}:{}".format(*address),
                "--environment_type=PROCESS",
                f"--environment_config={json.dumps(worker)}",
            ]
        finally:
            server.kill()


def _wait_until_listening(server, address, seconds=120):
    deadline = time.monotonic() + seconds
    while server.poll() is None and time.monotonic() < deadline:
        with contextlib.suppress(ConnectionRefusedError), socket.create_connection(address):
            return
        time.sleep(0.2)
    raise RuntimeError(f"{server.args[0]} did not start listening.")
