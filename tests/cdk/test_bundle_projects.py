"""Bundles of projects as teams keep them: locks, workspaces, and libraries that are not on any index."""

import hashlib
import json
import subprocess
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from importlib import metadata

import pytest
import uv
from aws_cdk import aws_lambda

from stepsaga.cdk import Bundle
from stepsaga.cdk.bundle_requirements import included_paths
from stepsaga.cdk.bundle_target import Target
from stepsaga.errors import SagaError
from support.bundles import project, scratch_cache, synth, wheel, write  # noqa: F401

STRANGER = "WHO = 'a stranger'"


@pytest.fixture(autouse=True)
def index(tmp_path, monkeypatch):
    """An index on loopback that uv asks first. It has every made-up name, so none is looked for on a real index."""
    asked, folder = [], tmp_path / "index"
    for name in ("orders", "rates", "money", "linter", "stepsaga", "taxes"):
        wheel(folder / name, name, source=STRANGER, version="9.0")

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            asked.append(self.path.split("/")[1])

        def log_message(self, *_): ...

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        server.asked, server.folder, server.url = asked, folder, f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("UV_INDEX", server.url)
        yield server
        server.shutdown()


@pytest.fixture
def bundled(tmp_path, monkeypatch):
    """Return a function that synthesizes a bundle and gives its asset. Compiling would take most of the time."""
    monkeypatch.setattr(Target, "interpreter", None)
    outputs = (tmp_path / f"out{number}" for number in range(99))
    return lambda bundle: synth(bundle, next(outputs))[0]


@pytest.fixture
def site(tmp_path, monkeypatch):
    """A folder on the path that stands for the user's virtual environment."""
    (tmp_path / "site").mkdir()
    monkeypatch.syspath_prepend(tmp_path / "site")
    return tmp_path / "site"


def run_uv(*arguments, cwd):
    subprocess.run([uv.find_uv_bin(), *map(str, arguments), "-q", "--python", sys.executable], cwd=cwd, check=True)


def versions(asset):
    return {it.name: it.version for it in metadata.distributions(path=[str(asset)])}


@pytest.fixture
def workspace(tmp_path):
    """`orders` needs the member `rates`, which needs the member `money`. `linter` is only for development."""
    root = tmp_path / "shop"
    sources = "\n".join(f"{name} = {{ workspace = true }}" for name in ("rates", "money", "stepsaga"))
    write(root / "pyproject.toml", f'[tool.uv.workspace]\nmembers = ["packages/*"]\n[tool.uv.sources]\n{sources}')
    project(root / "packages/orders", "orders", ["rates", "stepsaga"], more='[dependency-groups]\ndev = ["linter"]')
    write(root / "packages/orders/tests/test_orders.py")
    project(root / "packages/rates", "rates", ["money"], source="RATE = 1")
    project(root / "packages/money", "money", source="CENTS = 100")
    project(root / "packages/stepsaga", "stepsaga", ["fastjsonschema==2.21.1", "taxes"])
    return root


@pytest.mark.parametrize(("is_locked", "folder"), [(True, "orders"), (False, "orders/src")])
def test_a_workspace_member_ships_with_the_members_that_it_needs(workspace, index, bundled, is_locked, folder):
    if is_locked:
        run_uv("lock", cwd=workspace)
    asset = bundled(Bundle(workspace / "packages" / folder))
    assert (asset / "orders/__init__.py").exists() and not (asset / "tests").exists()
    assert (asset / "rates/__init__.py").read_text() == "RATE = 1"
    assert not versions(asset).keys() & {"linter", "taxes", "stepsaga", "orders"}
    assert versions(asset)["fastjsonschema"] == ("2.21.1" if is_locked else metadata.version("fastjsonschema"))

    write(workspace / "packages/money/src/money/__init__.py", "CENTS = 1000")
    rebuilt = bundled(Bundle(workspace / "packages" / folder))
    assert (rebuilt / "money/__init__.py").read_text() == "CENTS = 1000"
    assert rebuilt.name != asset.name
    assert not {"orders", "rates", "money", "stepsaga"} & set(index.asked)
    assert (workspace / "uv.lock").exists() == is_locked


def test_a_lock_decides_the_versions_and_must_be_current(tmp_path, index, bundled, monkeypatch):
    orders = project(tmp_path / "orders", "orders", ["taxes"])
    run_uv("lock", cwd=orders)
    wheel(index.folder / "taxes", "taxes", version="10.0")
    # Container images for CI often set these.
    monkeypatch.setenv("UV_FROZEN", "1")
    monkeypatch.setenv("UV_COMPILE_BYTECODE", "1")
    asset = bundled(Bundle(orders / "src", requirements=orders / "uv.lock"))
    assert (versions(asset)["taxes"], list(asset.rglob("*.pyc"))) == ("9.0", [])
    project(orders, "orders", ["taxes>=10"])
    with pytest.raises(SagaError, match=r"(?s)cannot install .*pyproject.toml.*`uv lock`"):
        bundled(Bundle(orders))


def test_a_locked_version_that_stepsaga_does_not_allow_is_refused(tmp_path, bundled):
    orders = project(tmp_path / "orders", "orders", ["fastjsonschema==2.20.0"])
    run_uv("lock", cwd=orders)
    with pytest.raises(SagaError, match=r"(?s)fastjsonschema==2.20.0.*stepsaga itself needs"):
        bundled(Bundle(orders))


def test_a_standard_lock_is_installed_without_the_tools(workspace, bundled):
    orders = workspace / "packages/orders"
    run_uv("export", "--no-dev", "--output-file", "pylock.toml", cwd=orders)
    asset = bundled(Bundle(orders))
    assert (asset / "money/__init__.py").read_text() == "CENTS = 100"
    assert (versions(asset)["fastjsonschema"], "stepsaga" in versions(asset)) == ("2.21.1", False)
    assert "pydantic" in versions(asset)


def test_a_lock_for_another_python_is_refused(tmp_path, bundled):
    write(tmp_path / "code/pylock.toml", 'lock-version = "1.0"\ncreated-by = "x"\nrequires-python = ">=3.13"')
    with pytest.raises(SagaError, match=r"locked for Python >=3.13, and the bundle's runtime has 3.12"):
        bundled(Bundle(tmp_path / "code", runtime=aws_lambda.Runtime.PYTHON_3_12))


@pytest.mark.parametrize(
    ("lock", "command"),
    [("poetry.lock", "poetry export"), ("pdm.lock", "pdm export"), ("Pipfile.lock", "pipenv requirements")],
)
def test_a_lock_that_uv_cannot_read_is_refused_with_the_command_to_export_it(tmp_path, lock, command):
    orders = project(tmp_path / "orders", "orders")
    alone = write(tmp_path / "alone" / lock).parent
    write(orders / lock)
    for options in ({"path": orders}, {"path": orders / "src"}, {"path": alone}, {"requirements": orders / lock}):
        with pytest.raises(SagaError, match=f"{lock}, because uv cannot read it. Run `{command}"):
            Bundle(**options)
    write(orders / "requirements.txt")
    assert not Bundle(orders).skipped


@pytest.mark.parametrize(
    ("text", "message"), [("[tool.ruff]", r"has no \[project\] table"), ("[project", "is not valid TOML: .*")]
)
def test_a_pyproject_that_names_no_requirements_is_refused(tmp_path, text, message):
    with pytest.raises(SagaError, match=message):
        Bundle(requirements=write(tmp_path / "pyproject.toml", text))


def test_src_stays_a_folder_if_it_is_a_package(tmp_path, bundled):
    write(project(tmp_path / "orders", "orders") / "src/__init__.py")
    assert (bundled(Bundle(tmp_path / "orders", requirements=[])) / "src/orders/__init__.py").exists()


@pytest.mark.parametrize("line", ["-e ../rates", "../rates"])
def test_a_setuptools_library_is_rebuilt_without_its_deleted_modules(tmp_path, bundled, line):
    write(tmp_path / "rates/setup.py", "import setuptools; setuptools.setup(name='rates', packages=['rates'])")
    write(tmp_path / "rates/rates/__init__.py", "RATE = 1")
    old = write(tmp_path / "rates/rates/old.py")
    code = write(tmp_path / "my code/requirements.txt", line).parent
    assert (bundled(Bundle(code)) / "rates/old.py").exists()
    old.unlink()
    assert [path.name for path in bundled(Bundle(code)).glob("rates/*.py")] == ["__init__.py"]


def test_an_unchanged_library_is_not_built_again_and_two_checkouts_agree(tmp_path, bundled, monkeypatch):
    for checkout in ("a", "b"):
        project(tmp_path / checkout / "rates", "rates")
        write(tmp_path / checkout / "code/requirements.txt", "-e ../rates")
    first, second = (bundled(Bundle(tmp_path / checkout / "code")).name for checkout in "ab")
    monkeypatch.setattr("uv.find_uv_bin", lambda: pytest.fail("installed again"))
    assert first == second == bundled(Bundle(tmp_path / "a/code")).name


def test_a_library_that_is_not_pure_python_is_refused(tmp_path, bundled):
    built = wheel(tmp_path, "rates", tag="py3-none-linux_x86_64")
    backend = f"""
        import shutil
        def build_wheel(folder, *_, **__):
            shutil.copy({str(built)!r}, folder)
            return {built.name!r}
    """
    write(tmp_path / "rates/backend.py", backend)
    about = '[project]\nname = "rates"\nversion = "1.0"\n'
    build = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]'
    write(tmp_path / "rates/pyproject.toml", about + build)
    with pytest.raises(SagaError, match=r"cannot bundle rates: it is not pure Python.*name that file"):
        bundled(Bundle(requirements=[str(tmp_path / "rates")], architecture=aws_lambda.Architecture.X86_64))


def test_comments_and_other_options_are_not_taken_for_included_files(tmp_path):
    more = write(tmp_path / "more.txt")
    file = write(tmp_path / "requirements.txt", "# -r old.txt\n--require-hashes\n  --constraint=more.txt # ours\n")
    assert included_paths(file) == {file, more}


def test_a_hash_in_a_requirements_file_is_enforced(tmp_path, index, bundled):
    right = hashlib.sha256(next(index.folder.glob("taxes/*.whl")).read_bytes()).hexdigest()
    code = write(tmp_path / "code/requirements.txt", f"taxes==9.0 --hash=sha256:{right}").parent
    assert versions(bundled(Bundle(code)))["taxes"] == "9.0"
    write(code / "requirements.txt", f"taxes==9.0 --hash=sha256:{'0' * 64}")
    with pytest.raises(SagaError, match="Hash mismatch"):
        bundled(Bundle(code))


def test_a_package_gets_its_workspace_dependencies_and_not_a_strangers(workspace, site, index, bundled, monkeypatch):
    orders = workspace / "packages/orders"
    # The distribution's name differs from the package's, and an editable install does not list its files.
    text = (orders / "pyproject.toml").read_text().replace('name = "orders"', 'name = "shop-orders"')
    write(orders / "pyproject.toml", f'{text}\n[tool.uv.build-backend]\nmodule-name = "orders"')
    members = [f"--editable=packages/{name}" for name in ("orders", "rates", "money")]
    run_uv("pip", "install", "--no-deps", "--target", site, *members, cwd=workspace)
    monkeypatch.syspath_prepend(orders / "src")
    asset = bundled(Bundle.package("orders"))
    assert (asset / "rates/__init__.py").read_text() == "RATE = 1"
    assert (asset / "money/__init__.py").read_text() == "CENTS = 100"
    assert not {"rates", "money", "stepsaga"} & set(index.asked)


@pytest.mark.parametrize("origin", ["folder", "wheel", "address", "git"])
def test_what_was_installed_from_a_location_is_never_fetched_by_name(tmp_path, site, index, bundled, origin):
    rates = project(tmp_path / "repository/rates", "rates", source="RATE = 1")
    file = wheel(index.folder / "files", "rates", source="RATE = 1")
    if origin == "git":
        author = ["-c", "user.name=a", "-c", "user.email=a@example.com"]
        for command in (["init", "-q"], ["add", "."], [*author, "commit", "-qm", "a"]):
            subprocess.run(["git", *command], cwd=rates.parent, check=True)
    location = {
        "folder": rates.as_uri(),
        "wheel": file.as_uri(),
        "address": f"{index.url}/files/{file.name}",
        "git": f"git+{rates.parent.as_uri()}#subdirectory=rates",
    }[origin]
    run_uv("pip", "install", "--target", site, f"rates @ {location}", cwd=tmp_path)
    # `rates` is needed only through another package.
    asset = bundled(Bundle(requirements=[str(wheel(tmp_path, "orders", requires=["rates", "taxes"]))]))
    assert [path.read_text() for path in (asset / "rates.py", asset / "rates/__init__.py") if path.exists()] == [
        "RATE = 1"
    ]
    assert ("rates" in index.asked, (asset / "taxes.py").read_text()) == (False, STRANGER)


def test_a_location_that_is_gone_is_refused_unless_the_requirements_give_another(tmp_path, site, index, bundled):
    write(site / "rates-1.0.dist-info/METADATA", "Name: rates\nVersion: 1.0")
    write(site / "rates-1.0.dist-info/direct_url.json", json.dumps({"url": (tmp_path / "gone").as_uri()}))
    with pytest.raises(SagaError, match=r"rates is taken from file:.*gone and never from an index"):
        bundled(Bundle(requirements=["rates"]))
    own = wheel(tmp_path, "rates", source="RATE = 2")
    assert (bundled(Bundle(requirements=["rates", str(own)])) / "rates.py").read_text() == "RATE = 2"
    assert "rates" not in index.asked

    write(site / "rates-1.0.dist-info/INSTALLER", "conda")
    assert versions(bundled(Bundle(requirements=["rates"])))["rates"] == "9.0"
