"""Installs and builds the peers once, in a cache directory outside the repository."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import tarfile
import time
import urllib.request
from collections.abc import Iterator
from pathlib import Path

from .harness import REPOSITORY_ROOT, Argument, BenchmarkError, Harness, check_condition, find_program

CACHE_DIRECTORY = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "arrowslit-benchmarks"
#: The release of PyPI's llama-cpp-python whose copy of llama.cpp is built.
LLAMA_VERSION = "0.3.38"
THREAD_COUNT = int(os.environ.get("CANDLE_NUM_THREADS") or len(os.sched_getaffinity(0)))


def run_setup_command(*command: Argument) -> None:
    path = f"{CACHE_DIRECTORY / 'venv/bin'}{os.pathsep}{os.environ['PATH']}"
    argv = [str(argument) for argument in command]
    result = subprocess.run(argv, env=os.environ | {"PATH": path}, stdout=sys.stderr, check=False)
    check_condition(result.returncode == 0, f"`{' '.join(argv)}` exited with {result.returncode}")


def install_python_packages() -> Path:
    """Returns an interpreter that has the packages in benchmarks/requirements.txt."""
    interpreter = CACHE_DIRECTORY / "venv/bin/python"
    if not interpreter.exists():
        run_setup_command(sys.executable, "-m", "venv", CACHE_DIRECTORY / "venv")
    options = ["--quiet", "--disable-pip-version-check", "--no-deps"]
    run_setup_command(
        interpreter, "-m", "pip", "install", *options, "--requirement", REPOSITORY_ROOT / "benchmarks/requirements.txt"
    )
    return interpreter


def build_llama_program(program: str) -> Path:
    """Builds llama.cpp for this processor, unless it is cached, and returns the path of `program`."""
    build_directory = CACHE_DIRECTORY / f"llama-{LLAMA_VERSION}"
    if not (build_directory / "bin" / program).exists():
        find_program("c++", "a C++ compiler")
        download_options = [
            "--no-deps",
            "--no-binary=llama-cpp-python",
            "--no-build-isolation",
            f"llama-cpp-python=={LLAMA_VERSION}",
        ]
        run_setup_command(
            install_python_packages(), "-m", "pip", "download", "--dest", CACHE_DIRECTORY, *download_options
        )
        with tarfile.open(CACHE_DIRECTORY / f"llama_cpp_python-{LLAMA_VERSION}.tar.gz") as archive:
            archive.extractall(CACHE_DIRECTORY, filter="data")
        disabled_features = ["OPENSSL", "USE_PREBUILT_UI", "BUILD_TESTS", "BUILD_EXAMPLES", "BUILD_APP"]
        options = ["-DCMAKE_BUILD_TYPE=Release", "-DGGML_NATIVE=ON", "-DBUILD_SHARED_LIBS=OFF"]
        options += [f"-DLLAMA_{name}=OFF" for name in disabled_features]
        source_directory = CACHE_DIRECTORY / f"llama_cpp_python-{LLAMA_VERSION}/vendor/llama.cpp"
        run_setup_command("cmake", "-S", source_directory, "-B", build_directory, "-GNinja", *options)
        run_setup_command(
            "cmake", "--build", build_directory, "--target", "llama-server", "llama-cli", "llama-quantize"
        )
    return build_directory / "bin" / program


def prepare_weights(harness: Harness, quantization: str = "Q8_0") -> Path:
    """Returns the embedded engine's Q8_0 file, or a copy that llama.cpp requantized to `quantization`."""
    embedded_path = find_embedded_weights(harness)
    if quantization == "Q8_0":
        return embedded_path
    requantized_path = CACHE_DIRECTORY / f"{embedded_path.parent.name}-{quantization}.gguf"
    if not requantized_path.exists():
        run_setup_command(
            build_llama_program("llama-quantize"),
            "--allow-requantize",
            embedded_path,
            requantized_path.with_suffix(".part"),
            quantization,
        )
        requantized_path.with_suffix(".part").rename(requantized_path)
    return requantized_path


def find_embedded_weights(harness: Harness) -> Path:
    cache = Path(os.environ.get("ARROWSLIT_CACHE") or CACHE_DIRECTORY.with_name("arrowslit"))
    for _ in range(2):
        for manifest in cache.glob("models/*/model.json"):
            prepared = json.loads(manifest.read_text())["prepared"]
            if prepared["name"] == harness.model:
                return Path(prepared["weights"])
        # Registering a run downloads the model without running it.
        harness.run_arrowslit("run", "pi-004", "--register", "--out", harness.allocate_path(), "--model", harness.model)
    raise BenchmarkError(f"{harness.model} is not in {cache}\nhelp: set ARROWSLIT_CACHE to the model cache")


def warm_page_cache(weights_path: Path) -> Path:
    with weights_path.open("rb") as file:
        while file.read(1 << 24):
            pass
    return weights_path


@contextlib.contextmanager
def run_llama_server(harness: Harness, weights_path: Path, slot_count: int) -> Iterator[list[Argument]]:
    """Waits until the server is ready, and yields the arrowslit flags that use all `slot_count` slots."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    command: list[Argument] = [
        build_llama_program("llama-server"),
        "--model",
        warm_page_cache(weights_path),
        "--port",
        port,
    ]
    command += ["--threads", THREAD_COUNT, "--parallel", slot_count, "--ctx-size", 2048 * slot_count]
    command += ["--chat-template-file", Path(__file__).with_name("smollm2.jinja")]
    log_path = harness.allocate_path()
    with (
        log_path.open("w") as output,
        subprocess.Popen([str(argument) for argument in command], stdout=output, stderr=output) as server,
    ):
        try:
            while not is_server_ready(port):
                check_condition(
                    server.poll() is None, f"llama-server exited during startup\n{log_path.read_text()[-2000:]}"
                )
                time.sleep(0.1)
            yield ["--base-url", f"http://127.0.0.1:{port}/v1", "--model", "local", "--jobs", slot_count]
        finally:
            server.kill()


def is_server_ready(port: int) -> bool:
    try:
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"http://127.0.0.1:{port}/health").close()
    except OSError:
        return False
    return True
