"""Mesa's Vulkan drivers, set up to compile for GPUs that are not there. Nothing is executed.

They come from the backports of this machine's Debian mirror, and are unpacked into a folder of
their own. Debian has no stub of Intel's kernel driver, so that one is built, which needs a C++
compiler, pkg-config, bison, flex, libdrm-dev, libexpat1-dev and zlib1g-dev.
"""

import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

FOLDER = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "tilec-mesa")
RELEASE, BACKPORTS = "trixie", "trixie-backports"  # whatever release this machine has
KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"
INTEL_STUB = "src/intel/tools/libintel_noop_drm_shim.so"
UNBUILT = ("glx", "egl", "gbm", "llvm", "zstd", "xmlconfig", "spirv-tools")


def call(*words: str | Path, cwd: Path | None = None, env: dict[str, str] | None = None) -> str:
    return subprocess.run(
        words, cwd=cwd, env=env, check=True, text=True, stdout=subprocess.PIPE
    ).stdout


class Apt:
    """An apt that believes nothing to be installed, and keeps all its state in one folder."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        mirrors = call("apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)")
        source = f"[signed-by={KEYRING}] {mirrors.split()[0]}"
        suites = [("deb", RELEASE), ("deb", BACKPORTS), ("deb-src", BACKPORTS)]
        (folder / "list").write_text("".join(f"{k} {source} {s} main\n" for k, s in suites))
        (folder / "status").touch()
        for part in ("lists", "archives"):
            (folder / part / "partial").mkdir(parents=True)
        self.get("update")

    def get(self, *words: str) -> None:
        places = {
            "Etc::SourceList": "list",
            "Etc::SourceParts": "none",
            "State::Status": "status",
            "State::Lists": "lists",
            "Cache": "",
        }
        options = [f"-oDir::{name}={self.folder / place}" for name, place in places.items()]
        options.append("-oAPT::Sandbox::User=root")  # its own user could not reach the folder
        call("apt-get", "-qq", *options, "-t", BACKPORTS, *words, cwd=self.folder)


def build_intel_stub(apt: Apt) -> Path:
    apt.get("source", "--download-only", "mesa")
    with tarfile.open(next(apt.folder.glob("mesa_*.orig.tar.xz"))) as archive:
        archive.extractall(apt.folder / "source", filter="data")
    (source,) = (apt.folder / "source").iterdir()
    tools, built = apt.folder / "tools/bin", apt.folder / "built"
    call(sys.executable, "-m", "venv", tools.parent)
    call(tools / "pip", "install", "meson", "ninja", "mako", "pyyaml", "packaging")
    options = ["-Dtools=drm-shim,intel", "-Dopengl=false", "-Dplatforms="]
    options += ["-Dvulkan-drivers=", "-Dgallium-drivers=", *(f"-D{x}=disabled" for x in UNBUILT)]
    env = os.environ | {"PATH": f"{tools}:{os.defpath}"}
    call(
        "meson",
        "setup",
        "--buildtype=plain",
        "--wrap-mode=nodownload",
        *options,
        built,
        source,
        env=env,
    )
    call("ninja", "-C", built, INTEL_STUB, env=env)
    return built / INTEL_STUB


class Mesa:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.libraries = root / "usr/lib/x86_64-linux-gnu"
        if not (self.libraries / Path(INTEL_STUB).name).exists():
            self.install()

    def install(self) -> None:
        print(f"Installing Mesa into {self.root}", file=sys.stderr)
        self.root.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self.root) as folder:
            apt = Apt(Path(folder))
            packages = "mesa-vulkan-drivers", "mesa-drm-shim"
            apt.get("install", "--download-only", "--no-install-recommends", *packages)
            for package in apt.folder.glob("archives/*.deb"):
                call("dpkg-deb", "--extract", package, self.root)
            stub = build_intel_stub(apt)
            stub.rename(self.libraries / stub.name)

    def run(self, driver: str, stub: str, settings: dict[str, str], words: list[str]) -> str:
        """All that a program prints, on that Vulkan driver and that stub of the kernel's."""
        env = os.environ | settings
        env["VK_DRIVER_FILES"] = str(next(self.root.glob(f"usr/share/vulkan/icd.d/{driver}_icd*")))
        env["VK_LOADER_LAYERS_DISABLE"] = "~implicit~"
        env |= {"MESA_SHADER_CACHE_DISABLE": "true", "TILEC_CACHE_LIMIT": "0"}
        loader = [f"{self.libraries}/ld-linux-x86-64.so.2", "--library-path", str(self.libraries)]
        loader += ["--preload", f"{self.libraries}/lib{stub}_noop_drm_shim.so"]
        done = subprocess.run(
            loader + words,
            env=env,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            timeout=900,
            check=False,
        )
        if done.returncode:
            raise RuntimeError(f"status {done.returncode}: {done.stdout.strip()[-400:]}")
        return done.stdout


if __name__ == "__main__":
    Mesa(FOLDER / "root")
