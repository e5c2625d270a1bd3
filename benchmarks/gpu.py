"""python -m benchmarks.gpu: the GPU tests, then the training benchmark. It needs neither Jupyter nor a network."""

import subprocess
import sys
from pathlib import Path

import torch

from benchmarks.__main__ import main as benchmark

ROOT = Path(__file__).parent.parent


def files_with_gpu_tests() -> list[Path]:
    """Collecting the others would import packages that a GPU machine may lack."""
    return [path for path in sorted(ROOT.glob("tests/test_*.py")) if b"mark.gpu" in path.read_bytes()]


def main() -> int:
    if not torch.cuda.is_available():
        cause = "sees no CUDA device" if torch.version.cuda else "was built without CUDA"
        print(
            f"Nothing was run: torch {torch.__version__} {cause}. `python -m benchmarks training` measures the CPU.",
            file=sys.stderr,
        )
        return 1
    # A file that cannot be imported fails the command, and the other files' tests still run.
    options = ["-q", "-m", "gpu", "--continue-on-collection-errors"]
    tests = subprocess.run([sys.executable, "-m", "pytest", *options, *files_with_gpu_tests()], cwd=ROOT).returncode
    measuring = benchmark(["training"])
    print(f"The GPU tests {'FAILED' if tests else 'passed'}; the benchmark {'FAILED' if measuring else 'finished'}.")
    return int(bool(tests or measuring))


if __name__ == "__main__":
    sys.exit(main())
