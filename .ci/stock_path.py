"""Fills a folder with links to the programs that Debian has once these packages are installed.

    python3 .ci/stock_path.py FOLDER PACKAGE...

As the only entry of PATH, the folder hides every other program of this machine.
"""

import subprocess
import sys
from pathlib import Path


def lines(*words: str) -> list[str]:
    return subprocess.check_output(words, text=True).splitlines()


folder, *asked = sys.argv[1:]
rows = lines("dpkg-query", "--show", "--showformat=${Package} ${Priority} ${db:Status-Status}\n")
installed = {row.split()[0] for row in rows if row.endswith(" installed")}
required = [row.split()[0] for row in rows if row.endswith(" required installed")]
needed = lines("apt-cache", "depends", "--recurse", "--installed", "--important", *asked, *required)
files = {
    Path(path).resolve() for path in lines("dpkg", "--listfiles", *installed.intersection(needed))
}

Path(folder).mkdir(parents=True)
for program in Path("/usr/bin").iterdir():
    if program.resolve() in files:
        Path(folder, program.name).symlink_to(program)
