"""Every check, each in an environment of its own. `nox -l` lists them."""

import os
import shlex
import shutil
from pathlib import Path

import nox

nox.options.sessions = ["tests", "lint", "types", "core", "stack"]
nox.options.default_venv_backend = "uv|venv"

ROOT = Path(__file__).parent
EXTRAS = nox.project.load_toml()["project"]["optional-dependencies"]
STACKS = ["httpx", "httpx2", "aiohttp", "trio"]
INSTALLED = ROOT / "tests" / "installed.py"
# docs/gateway.md names these versions.
AGENTS = [
    "@openai/codex@0.177.3",
    "@anthropic-ai/claude-code@2.1.358",
    "@google/gemini-cli@0.72.0",
    "ai@7.1.5",
    "@ai-sdk/openai@4.0.133",
    "@ai-sdk/anthropic@4.0.119",
    "@ai-sdk/google@4.0.137",
]


def install_for_tests(session, *more):
    # Compiling every module of the SDKs takes longer than installing them, and the tests import
    # few. Those are compiled on first use, and kept for the other processes.
    session.install("--no-compile", "-e", ".[test]", *more)
    session.env["PYTHONDONTWRITEBYTECODE"] = ""


def run_tests(session, *arguments, env=None):
    """Run pytest with a process for each core and one more, since many tests wait."""
    processes = min((os.cpu_count() or 1) + 1, 8)
    session.run("pytest", f"-n{processes}", "--dist=worksteal", *arguments, env=env)


@nox.session
def tests(session):
    """The tests. Arguments go to pytest."""
    install_for_tests(session)
    run_tests(session, *session.posargs)


@nox.session
def slow(session):
    """What `tests` leaves out for its time: the tests marked slow, and all of the properties."""
    install_for_tests(session)
    run_tests(session, "-m", "slow and not live", *session.posargs)
    run_tests(session, "tests/fuzzing", *session.posargs, env={"SVIR_ALL_EXAMPLES": "1"})


@nox.session
def oldest(session):
    """The adapters' tests, with the lowest version of each dependency that the extras allow."""
    floors = {
        need.replace(">=", "==") for needs in EXTRAS.values() for need in needs if ">=" in need
    }
    install_for_tests(session, *sorted(floors))
    # The core has no dependency, and the newest official SDKs do not install beside these.
    left_out = ["core", "fuzzing", "gemini/test_requests.py"]
    left_out += ["server/test_sdks.py", "server/test_sdk_types.py", "server/test_relay.py"]
    run_tests(session, *(f"--ignore=tests/{path}" for path in left_out), *session.posargs)


@nox.session
def coverage(session):
    """The tests again, with the branch coverage of the core, which takes twice the time."""
    install_for_tests(session)
    run_tests(session, "--cov", *session.posargs)


@nox.session
def lint(session):
    """ruff on all code, and the direction of the imports."""
    session.install("-e", ".", "ruff", "import-linter")
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    session.run("lint-imports", "--no-cache")


@nox.session
def types(session):
    """Strict mypy on the source, mypy on the manual, and mypy and pyright on typical use."""
    install_for_tests(session, "mypy", "pyright[nodejs]")
    session.run("mypy")
    session.run("mypy", "tests/typical_use.py", "examples/agent.py")
    session.run("python", "-m", "tests.manual.check_types")
    session.run("pyright")


def build_wheel(session):
    """Build the wheel, and leave the checkout, so that only what is installed can be imported."""
    folder = Path(session.create_tmp()).resolve()
    session.run("pip", "wheel", "-q", "--no-deps", "-w", str(folder), ".")
    session.chdir(folder)
    return next(folder.glob("*.whl"))


@nox.session(reuse_venv=False, venv_backend="venv")
def core(session):
    """The wheel with no extra; then the demo, installed from git."""
    session.install(str(build_wheel(session)))
    session.run("python", "-I", str(INSTALLED))
    session.run("pip", "uninstall", "-qy", "svir")
    session.install(f"git+{ROOT.as_uri()}", *EXTRAS["httpx"])  # older pips refuse `svir[httpx] @`
    session.run("svir", "demo")


@nox.session(reuse_venv=False, venv_backend="venv")
@nox.parametrize("extra", STACKS, ids=STACKS)
def stack(session, extra):
    """The wheel with one stack's extra, which makes calls and brings no other stack."""
    session.install(f"{build_wheel(session)}[{extra}]")
    session.run("python", "-I", "-W", "error", str(INSTALLED), extra)
    session.run("svir", "demo")


def install_from_conda_forge(session, folder, package):
    if not shutil.which("micromamba"):
        session.error(f"{package} is installed with micromamba, which is not on PATH")
    channel = "--override-channels", "-c", "conda-forge"
    session.run("micromamba", "create", "-qy", *channel, "-p", folder, package, external=True)


@nox.session
def live(session):
    """The tests against real llama.cpp, Ollama and Redis. Needs Linux, micromamba and curl."""
    servers = str(ROOT / "tests" / "live" / "live-servers")
    install_for_tests(session)
    redis = Path(session.create_tmp()).resolve() / "redis"  # its tests start and stop it
    install_from_conda_forge(session, redis, "redis-server")
    session.run(servers, "setup", external=True)
    (Path(session.bin) / "redis-server").unlink(missing_ok=True)
    (Path(session.bin) / "redis-server").symlink_to(redis / "bin" / "redis-server")
    try:
        exports = session.run(servers, "start", external=True, silent=True, stderr=None)
        env = dict(word.split("=", 1) for word in shlex.split(exports) if "=" in word)
        session.run("pytest", "-m", "live", *session.posargs, env=env)
    finally:
        session.run(servers, "stop", external=True)


def run_isolated(session, *paths, env):
    """Run tests of another project's program, which may call home, with no network but loopback."""
    isolated = ["unshare", "-n" if os.geteuid() == 0 else "-rn", "sh", "-c"]
    tests = 'ip link set lo up && exec pytest -m live "$@"'
    session.run(*isolated, tests, "sh", *paths, *session.posargs, env=env, external=True)


@nox.session
def agents(session):
    """Real agents through `svir serve`. Needs Linux on x86-64, micromamba, unshare and ip."""
    install_for_tests(session)
    folder = Path(session.create_tmp()).resolve()
    install_from_conda_forge(session, folder / "node", "nodejs=24")
    session.env["PATH"] = f"{folder}/node/bin{os.pathsep}{os.environ['PATH']}"
    session.run("npm", "install", "--ignore-scripts", "--prefix", folder, *AGENTS, external=True)
    tests = "tests/live/test_agents.py", "tests/live/test_codex.py"
    run_isolated(session, *tests, env={"SVIR_AGENTS": str(folder)})


@nox.session
def comply(session):
    """llm-comply's checks of `svir serve` by the vendors' schemas. Needs Linux, unshare and ip."""
    install_for_tests(session, "llm-comply==0.5.0")
    run_isolated(session, "tests/live/test_comply.py", env={"SVIR_COMPLY": "1"})


@nox.session(reuse_venv=False, venv_backend="venv")
def serve(session):
    """The wheel with the extra `serve` alone, which must bring all that `svir serve` needs."""
    session.install(f"{build_wheel(session)}[serve]")
    session.run("python", "-I", "-W", "error", str(INSTALLED), "serve")


@nox.session
def fuzz(session):
    """A minute of coverage-guided fuzzing. Arguments go to libFuzzer: -max_total_time=1200."""
    session.install("-e", ".", "atheris")
    session.run("python", "-m", "tests.fuzzing.fuzz", *session.posargs)


def install_apart(session, name, *packages):
    """Install other gateways in an environment of their own, and return its folder of programs."""
    folder = Path(session.create_tmp()).resolve() / name
    session.run("uv", "venv", "-q", "--allow-existing", "--python", f"{session.bin}/python", folder)
    session.run("uv", "pip", "install", "-q", "--python", folder, *packages)
    return folder / "bin"


@nox.session
def bench(session):
    """The benchmarks of docs/performance.md. Needs Linux, unshare and ip. Try: -- --help."""
    session.install("-e", ".[test]", "openai[aiohttp]", "matplotlib", "uv")
    peers = install_apart(session, "peers", "smg==1.13.0", "tensorzero==2026.6.0")
    env = {"SVIR_PEERS": f"{peers}/python"}
    if "--tiny" not in session.posargs:  # it brings over a hundred packages, and starts slowly
        litellm = install_apart(session, "litellm", "litellm[proxy]==1.108.22")
        env["SVIR_LITELLM"] = f"{litellm}/litellm"
    session.run("python", "-m", "benchmarks", *session.posargs, env=env)
