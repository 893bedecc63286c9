"""Gathers the licences of the third-party code in an archive or a wheel, from its packages."""

import functools
import json
import re
import shutil
import subprocess
import sys
from collections.abc import Iterable
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
COMMON_LICENCES = Path("/usr/share/common-licenses")
# One file of each Debian package whose code is compiled in.
HEADERS = ["CLI/CLI.hpp", "boost/beast.hpp", "nlohmann/json.hpp", "stb/stb_image.h"]
MINGW_RUNTIME = ["gcc-mingw-w64-base", "mingw-w64-common", "gcc-12-base"]

PREAMBLE = """\
Nybble comes with the code below, which belongs to its authors. Each one's licence is in the folder
of its name, and the texts that those refer to are in common-licenses.

The shared libraries are their packages' builds, with at most their names and search paths changed,
and you may replace them with your own. Some may be under the GNU LGPL. The source of a Debian
package is fetched by `apt-get source NAME=VERSION`; a conda-forge package names it in its recipe.
"""


@dataclass
class Component:
    name: str
    origin: str
    licences: list[Path]
    files: list[str] = field(default_factory=list)  # empty if it is compiled in


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def windows_libraries() -> Path:
    return Path(output_of(ROOT / "scripts/windows_libraries.sh").strip())


@functools.cache
def debian_sources() -> dict[str, str]:
    listing = output_of(
        "dpkg-query", "-W", "-f", "${Package} ${source:Package}=${source:Version}\n"
    )
    return dict(line.split() for line in listing.splitlines())


def debian_package(name: str, files: Iterable[str] = ()) -> Component:
    name = name.partition(":")[0]
    source = debian_sources()[name]
    notice = Path("/usr/share/doc", name, "copyright")
    return Component(name, f"Debian source {source}", [notice], sorted(files))


def debian_owners(names: Iterable[str], *folders: str) -> dict[str, list[str]]:
    """The files, by package. Each must be a package's, in one of the folders."""
    wanted = set(names)
    paths = [f"{folder}/{name}" for folder in folders for name in wanted]
    found = subprocess.run(["dpkg-query", "-S", *paths], capture_output=True, text=True).stdout
    owners: dict[str, list[str]] = {}
    for package, path in re.findall(r"^(\S+): (.*)", found, re.MULTILINE):
        owners.setdefault(package, []).append(Path(path).name)
        wanted -= {path.removeprefix(f"{folder}/") for folder in folders}
    if wanted:
        sys.exit(f"no Debian package has {', '.join(sorted(wanted))}, so its licence is unknown")
    return owners


def debian_headers() -> list[Component]:
    return [debian_package(name) for name in debian_owners(HEADERS, "/usr/include")]


def for_linux(libraries: Iterable[str]) -> list[Component]:
    triplet = output_of("c++", "-print-multiarch").strip()
    owners = debian_owners(libraries, f"/lib/{triplet}", f"/usr/lib/{triplet}")
    return [*(debian_package(*owner) for owner in owners.items()), *debian_headers()]


def for_windows(libraries: Iterable[str]) -> list[Component]:
    fetched = windows_libraries()
    components = [*debian_headers(), *map(debian_package, MINGW_RUNTIME)]
    for source in sorted((fetched / "sources").iterdir()):
        version = output_of("dpkg-parsechangelog", "-l", source / "debian/changelog", "-SVersion")
        origin = f"Debian source {source.name}={version.strip()}"
        components.append(Component(source.name, origin, [source / "debian/copyright"]))
    wanted = {name.lower() for name in libraries}
    for record in sorted((fetched / "libraries/conda-meta").glob("*.json")):
        package = json.loads(record.read_text("utf-8"))
        if files := wanted & {Path(file).name.lower() for file in package["files"]}:
            wanted -= files
            folder = Path(package["extracted_package_dir"], "info/licenses")
            origin = f"conda-forge {record.stem}, {package['license']}"
            texts = sorted(path for path in folder.rglob("*") if path.is_file())
            # PCRE2's has only a pointer there, and installs the licence with its docs.
            installed = (fetched / "libraries" / file for file in package["files"])
            texts += [path for path in installed if path.match("share/doc/*/LICENCE*")]
            components.append(Component(package["name"], origin, texts, sorted(files)))
    if wanted:
        sys.exit(f"no package in {fetched} has {', '.join(sorted(wanted))}")
    return components


def for_bindings() -> list[Component]:
    package = metadata.distribution("nanobind")
    files = [Path(str(package.locate_file(file))) for file in package.files or ()]
    origin = f"PyPI nanobind {package.version}"
    own = [file for file in files if file.name == "LICENSE" and "robin_map" not in file.parts]
    # Its hash map carries its licence at the top of the header.
    hash_map = [file for file in files if file.name == "robin_growth_policy.h"]
    return [Component("nanobind", origin, own), Component("robin-map", origin, hash_map)]


def write(components: list[Component], folder: Path) -> None:
    """Fails rather than leave a licence out."""
    lines = [PREAMBLE]
    (folder / "common-licenses").mkdir(parents=True)
    for component in sorted(components, key=lambda component: component.name):
        if not component.licences or not all(path.is_file() for path in component.licences):
            sys.exit(
                f"the licence of {component.name} ({component.origin}) is missing; reinstall it"
            )
        (folder / component.name).mkdir()
        for path in component.licences:
            # Two of one name are kept one after the other.
            with (folder / component.name / path.name).open("ab") as copy:
                copy.write(path.read_bytes())
            for name in re.findall(r"common-licenses/([\w.-]*\w)", path.read_text("latin-1")):
                if (COMMON_LICENCES / name).is_file():
                    shutil.copyfile(COMMON_LICENCES / name, folder / "common-licenses" / name)
        lines.append(
            f"{component.name} ({component.origin}): {', '.join(component.files) or 'compiled in'}"
        )
    (folder / "README.txt").write_text("\n".join(lines) + "\n", "utf-8")
