"""Packages work however they were installed, and `doctor --import` explains those that do not."""

import json
import shutil
import subprocess
import sys

import pytest
from hosts import KINDS, SYSTEM_PYTHON, Site

EXTENSION = "int answer(void); int ask(void) { return answer(); }"


@pytest.fixture(params=KINDS[1:3], ids=str)
def site(request, codeward, python):
    """Its interpreter has an empty environment, whose packages go in `site.packages`."""
    site = Site(request.param, codeward, python)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", site.path / "env"], check=True)
    site.python = site.path / "env/bin/python"
    [site.packages] = site.path.glob("env/lib/*/site-packages")
    site.env["HOME"] = str(site.folder("home"))
    yield site
    site.close()


def write(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(target)


def compile_library(path, source, *flags):
    path.parent.mkdir(parents=True, exist_ok=True)
    command = ["cc", "-shared", "-fPIC", "-o", path, "-xc", "-", *flags]
    subprocess.run(command, input=source, text=True, check=True)


def is_refused(client, path):
    error = client.execute(f"open({str(path)!r})")["error"]["type"]
    return path.is_file() and error in ("PermissionError", "FileNotFoundError")


def test_a_package_of_links_is_readable_and_its_neighbours_are_not(site):
    store = site.path / "store"
    for name in ("by_file/__init__.py", "by_file/inner/part.py"):
        link(site.packages / name, write(store / "one" / name, "n = 1"))
    link(site.packages / "by_folder", write(store / "two/by_folder/__init__.py", "n = 2").parent)
    settings = write(store / "settings.py")
    link(site.packages / "by_file/local.py", settings)
    client = site.serve()
    code = "import by_file.inner.part as a, by_file as b, by_folder as c; a.n, b.n, c.n"
    assert client.execute(code).get("result") == [1, 1, 2]
    assert is_refused(client, settings) and is_refused(client, write(store / "one/other.py"))


@pytest.mark.parametrize("named_by", ["runpath", "variable"])
def test_a_library_in_a_folder_of_its_own_is_found(site, named_by):
    deep, near = site.path / "store/deep/lib", site.path / "store/near/lib"
    compile_library(deep / "libdeep.so", "int deep(void) { return 42; }")
    source = "int deep(void); int answer(void) { return deep(); }"
    compile_library(near / "libnear.so", source, f"-L{deep}", "-ldeep", f"-Wl,-rpath,{deep}")
    flags = [f"-Wl,-rpath,{near}"] if named_by == "runpath" else []
    compile_library(site.packages / "extension.so", EXTENSION, f"-L{near}", "-lnear", *flags)
    client = site.serve("" if flags else f'env.set.LD_LIBRARY_PATH = "{near}"')
    code = f"import ctypes; ctypes.CDLL('{site.packages}/extension.so').ask()"
    assert client.execute(code).get("result") == 42
    assert is_refused(client, write(near / "secret"))


def test_a_link_to_a_program_of_the_installation_leads_somewhere(site):
    program = shutil.copy("/bin/true", site.folder("programs"))
    link(site.packages / "package/bin/helper", program)
    code = f"import os; os.path.exists('{site.packages}/package/bin/helper')"
    assert site.serve().execute(code)["result"] is True


def test_a_package_installed_later_is_found_at_the_next_start(site):
    assert site.serve().execute("import late")["error"]["type"] == "ModuleNotFoundError"
    link(site.packages / "late.py", write(site.path / "store/late.py", "n = 1"))
    assert site.serve().execute("import late; late.n")["result"] == 1


def test_the_numpy_of_debian_finds_its_blas(site):
    site.python = SYSTEM_PYTHON
    assert site.serve().execute("import numpy; numpy.linalg.det([[2]])").get("result") == 2


def examine(site, module, *flags):
    command = site.command("doctor", "--import", module, *flags)
    return subprocess.run(command, env=site.env, capture_output=True, text=True, timeout=120)


def test_doctor_names_a_refused_path_and_a_remedy_that_works(site):
    data = write(site.path / "share/table.txt")
    write(site.packages / "needy.py", f"open({str(data)!r})")
    ran = examine(site, "needy")
    assert ran.returncode == 2 and f"refused  openat {data}: " in ran.stdout
    assert f"--mount {data}:{data}\n" in ran.stdout
    ran = examine(site, "needy", "--mount", f"{data}:{data}")
    assert ran.returncode == 0 and "Import of needy: ok" in ran.stdout
    assert str(data) not in ran.stdout


def test_doctor_names_a_call_that_a_thread_was_refused(site):
    code = (
        "import socket, threading as t; it = t.Thread(target=socket.socket); it.start(); it.join()"
    )
    write(site.packages / "chatty.py", code)
    [found] = json.loads(examine(site, "chatty", "--json").stdout)["imports"]
    [refusal] = [refusal for refusal in found["refused"] if refusal["call"] == "socket"]
    assert found["error"] is None and "`preload`" in refusal["remedy"]


def test_doctor_sees_a_package_that_imports_as_empty(site):
    source = write(site.path / "elsewhere/source.py", "n = 1")
    link(site.packages / "hollow/__init__.py", source)
    ran = examine(site, "hollow")
    assert ran.returncode == 2 and f"--mount {source}:{source}" in ran.stdout
