import importlib
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from types import SimpleNamespace

import pytest
from aws_cdk import App, Stack, assertions, aws_lambda

from stepsaga.cdk import snapshot
from stepsaga.cdk.bundle import Bundle
from stepsaga.cdk.bundle_dependencies import install
from stepsaga.cdk.bundle_environment import Installed, installed_distributions
from stepsaga.cdk.bundle_target import Target, default_runtime
from stepsaga.errors import SagaError
from support.bundles import scratch_cache, synth, wheel, write  # noqa: F401
from support.command_line import ROOT
from support.templates import plain_function


@pytest.fixture
def folder(tmp_path, monkeypatch):
    folder = tmp_path / "lambdas"
    write(folder / "store/__init__.py")
    write(folder / "store/orders.py", "TOTAL = 1")
    monkeypatch.syspath_prepend(folder)
    yield folder
    for name in [name for name in sys.modules if name.partition(".")[0] == "store"]:
        del sys.modules[name]


def contents(asset):
    return {p.relative_to(asset).as_posix(): p.read_bytes() for p in asset.rglob("*") if p.is_file()}


def test_one_asset_holds_the_code_the_runtime_and_lambda_wheels(folder, tmp_path):
    clutter = [".env", ".git/HEAD", "env/pyvenv.cfg", "cdk.out/a", "store/__pycache__/a.pyc", "store/a.md"]
    for name in clutter:
        write(folder / name)
    [asset] = synth(Bundle(folder, exclude=["*.md"]), tmp_path / "out")
    names = contents(asset).keys()
    assert {"store/orders.py", "stepsaga/errors.py", "fastjsonschema/__init__.py"} <= names
    assert f"pydantic-{metadata.version('pydantic')}.dist-info/METADATA" in names
    assert list(asset.glob(f"pydantic_core/*3{sys.version_info.minor}-aarch64-linux-gnu.so"))
    assert not names & {
        *clutter,
        "stepsaga/cdk/bundle.py",
        "stepsaga/testing/__init__.py",
        "boto3/__init__.py",
    }


def test_tools_stay_out_however_they_are_required(folder, tmp_path):
    shared = wheel(folder.parent, "shared_saga", requires=["stepsaga>=99", "aws-cdk-lib"])
    write(folder / "requirements.txt", "\ufeff# tools\r\nstepsaga\r\nmoto[all]\r\n-r more.txt # ours\r\n")
    write(folder / "more.txt", f"../{shared.name}\nfastjsonschema==2.21.1\n")
    [asset] = synth(Bundle(folder), tmp_path / "out")
    installed = {d.name: d.version for d in metadata.distributions(path=[str(asset)])}
    assert installed["fastjsonschema"] == "2.21.1"
    assert "shared_saga" in installed
    assert not installed.keys() & {"stepsaga", "aws-cdk-lib", "moto", "jsii", "boto3", "click"}


@pytest.mark.parametrize("too_old", ["pydantic==2.11.7", "fastjsonschema==2.20.0", "boto3==1.34.0"])
def test_a_version_that_stepsaga_does_not_allow_is_refused(too_old):
    name = too_old.partition("==")[0]
    with pytest.raises(SagaError, match=rf"(?s){too_old}.*stepsaga itself needs .*{name}<"):
        install((too_old,), Target((3, 13), "aarch64"))


def test_the_allowed_versions_are_those_in_the_packages_metadata(monkeypatch):
    monkeypatch.setattr(metadata, "requires", lambda name: ["fastjsonschema==2.21.1", "rich", "pydantic>=2.12"])
    folder = install((), Target((3, 13), "aarch64")).folder
    installed = {d.name: d.version for d in metadata.distributions(path=[str(folder)])}
    assert (installed["fastjsonschema"], "rich" in installed) == ("2.21.1", False)


@pytest.mark.parametrize(
    ("encoding", "name"), [("utf-8-sig", "more.txt"), ("utf-16", "more.txt"), ("utf-16", "mé.txt")]
)
def test_an_edit_to_an_included_file_or_a_local_wheel_is_seen(tmp_path, encoding, name):
    target = Target((3, 13), "aarch64")
    (tmp_path / "requirements.txt").write_text(f"-r {name}  # ours\r\n", encoding)
    write(tmp_path / name)
    install(tmp_path / "requirements.txt", target)
    for source in ("A = 1", "A = 2"):
        write(tmp_path / name, f"./{wheel(tmp_path, 'rates', source=source).name}")
        assert (install(tmp_path / "requirements.txt", target).folder / "rates.py").read_text() == source


def test_two_checkouts_build_the_same_bytes(folder, tmp_path, monkeypatch):
    write(folder / "requirements.txt", f"./{wheel(folder, 'rates').name}")
    [first] = synth(Bundle(folder), tmp_path / "first")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    copy = shutil.copytree(folder, tmp_path / "copy")
    [second] = synth(Bundle(copy), tmp_path / "second")
    assert first.name == second.name
    assert contents(first) == contents(second)
    unchecked_hash = b"\x01\0\0\0"
    assert contents(first)[f"store/__pycache__/orders.{sys.implementation.cache_tag}.pyc"][4:8] == unchecked_hash


def warnings_of(bundle):
    stack = Stack(App(), "Shop")
    aws_lambda.Function(stack, "A", code=bundle.code(stack), runtime=bundle.runtime, handler="a.b")
    return [
        it.entry.data for it in assertions.Annotations.from_stack(stack).find_warning("*", assertions.Match.any_value())
    ]


def test_the_default_runtime_is_the_one_that_this_python_can_compile_for(monkeypatch):
    assert Bundle().runtime.name == f"python3.{sys.version_info.minor}"
    assert Bundle.skip().runtime.name == "python3.13"
    assert warnings_of(Bundle()) == []
    monkeypatch.setattr("stepsaga.cdk.bundle_target.sys", SimpleNamespace(version_info=SimpleNamespace(minor=99)))
    newest = max(
        int(name.removeprefix("PYTHON_3_")) for name in dir(aws_lambda.Runtime) if name.startswith("PYTHON_3_")
    )
    assert default_runtime().name == f"python3.{newest}"


def test_another_runtime_gets_bytecode_from_its_interpreter_or_a_warning(folder, tmp_path, monkeypatch):
    other = aws_lambda.Runtime.PYTHON_3_12 if sys.version_info.minor == 13 else aws_lambda.Runtime.PYTHON_3_13
    monkeypatch.setattr("stepsaga.cdk.bundle_target._find_interpreter", lambda version: None)
    [slow] = synth(Bundle(folder, runtime=other), tmp_path / "slow")
    assert not list(slow.rglob("*.pyc"))
    [warning] = warnings_of(Bundle(folder, runtime=other))
    assert f"Run `uv python install {other.name.removeprefix('python')}`" in warning
    # This interpreter stands in for the one that uv would find.
    monkeypatch.setattr("stepsaga.cdk.bundle_target._find_interpreter", lambda version: sys.executable)
    [fast] = synth(Bundle(folder, runtime=other), tmp_path / "fast")
    assert {path.parts[-3] for path in fast.glob("*/__pycache__/*.pyc")} >= {"store", "stepsaga", "pydantic"}
    assert fast.name != slow.name


def test_a_snapshot_is_the_same_on_every_python():
    def masked(runtime):
        stack = Stack(App(context={"aws:cdk:bundling-stacks": []}), "Shop")
        bundle = Bundle(runtime=runtime)
        for name, handler in (("Ours", "stepsaga.runtime.function.handler"), ("Theirs", "a.b")):
            aws_lambda.Function(stack, name, code=bundle.code(stack), runtime=bundle.runtime, handler=handler)
        plain_function(stack, "Other")
        return snapshot(stack)

    assert masked(aws_lambda.Runtime.PYTHON_3_11) == masked(aws_lambda.Runtime.PYTHON_3_12)
    assert "python3.13" in str(masked(None))


def test_only_what_changed_is_rebuilt(folder, tmp_path, monkeypatch):
    [asset] = synth(Bundle(folder), tmp_path / "out")
    (asset / "store/orders.py").write_text("untouched")
    monkeypatch.setattr("uv.find_uv_bin", lambda: pytest.fail("installed again"))
    assert synth(Bundle(folder), tmp_path / "out") == [asset]
    assert (asset / "store/orders.py").read_text() == "untouched"
    write(folder / "store/orders.py", "TOTAL = 2")
    [edited] = set(synth(Bundle(folder), tmp_path / "out")) - {asset}
    assert (edited / "store/orders.py").read_text() == "TOTAL = 2"


def test_two_installs_at_once_agree(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    with ThreadPoolExecutor() as pool:
        first, second = pool.map(install, [(), ()], [Target((3, 13), "x86_64")] * 2)
    assert first == second
    assert [path for path in (tmp_path / "stepsaga").iterdir() if path.is_dir()] == [first.folder]


def test_skipping_installs_nothing(folder, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(subprocess, "run", lambda *a, **k: pytest.fail("installed"))
    assert synth(Bundle.skip(), tmp_path / "a") == []
    assert synth(Bundle(folder), tmp_path / "b", {"aws:cdk:bundling-stacks": []}) == []
    assert Bundle.skip().holds("anything")


def test_holds_means_that_module_under_that_name(folder, tmp_path):
    importlib.import_module("store.orders")
    twin = shutil.copytree(folder, tmp_path / "twin")
    assert Bundle(folder).holds("store") and Bundle(folder).holds("store.orders")
    assert Bundle().holds("stepsaga.errors")
    assert not Bundle().holds("stepsaga.cdk.bundle")
    for other in (Bundle(twin), Bundle(folder / "store"), Bundle(folder, exclude=["store/orders.py"])):
        assert not other.holds("store.orders")


def test_a_package_ships_under_its_name_with_what_it_declares(folder, tmp_path):
    rates = wheel(tmp_path, "rates")
    write(folder / "neighbour.py")
    write(
        folder / "store-1.0.dist-info/METADATA",
        f"Name: store\nVersion: 1.0\nRequires-Dist: stepsaga\nRequires-Dist: rates @ {rates.as_uri()}\n",
    )
    [asset] = synth(Bundle.package("store"), tmp_path / "out")
    assert {"store/orders.py", "rates.py"} <= contents(asset).keys()
    assert not (asset / "neighbour.py").exists()


@pytest.mark.parametrize(
    "requirement", ["stepsaga", "stepsaga[cdk]", f"stepsaga[cdk] @ {ROOT.as_uri()}"], ids=["name", "extra", "url"]
)
def test_a_package_that_requires_stepsaga_gets_only_what_the_handlers_import(folder, tmp_path, requirement):
    write(folder / "store-1.0.dist-info/METADATA", f"Name: store\nVersion: 1.0\nRequires-Dist: {requirement}\n")
    [asset] = synth(Bundle.package("store"), tmp_path / "out")
    pydantics_own = {"annotated_types", "pydantic_core", "typing_extensions", "typing_inspection"}
    shipped = {path.stem for path in asset.iterdir() if path.suffix != ".dist-info"} - {"__pycache__"}
    assert shipped == {"store", "stepsaga", "fastjsonschema", "pydantic", *pydantics_own}
    packages = {path.parent.name for path in asset.glob("stepsaga/*/__init__.py")}
    assert packages == {"client", "journal", "language", "protocol", "runtime", "serialization"}


def test_a_wheel_for_a_newer_system_than_the_runtime_is_refused(tmp_path):
    requirements = [str(wheel(tmp_path, "native", tag="py3-none-manylinux_2_28_aarch64"))]
    [asset] = synth(Bundle(requirements=requirements, runtime=aws_lambda.Runtime.PYTHON_3_12), tmp_path / "new")
    assert (asset / "native.py").exists()
    with pytest.raises(SagaError, match=r"(?s)uv said.*native.*no wheel for Lambda"):
        synth(Bundle(requirements=requirements, runtime=aws_lambda.Runtime.PYTHON_3_11), tmp_path / "old")


def test_an_oversized_bundle_names_its_largest_parts(folder, tmp_path):
    with (folder / "model.bin").open("wb") as file:
        file.truncate(251 * 1024 * 1024)
    with pytest.raises(SagaError, match=r"allows 250 MB.*model.bin \(251 MB\)"):
        synth(Bundle(folder), tmp_path / "out")


def test_a_file_that_would_replace_a_dependency_is_refused(folder, tmp_path):
    write(folder / "typing_extensions.py")
    with pytest.raises(SagaError, match=r"would replace typing_extensions\.py"):
        synth(Bundle(folder), tmp_path / "out")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Bundle("absent"), "absent: there is no such folder"),
        (lambda: Bundle(requirements="requests"), "no requirements file .* or a list"),
        (lambda: Bundle(runtime=aws_lambda.Runtime.NODEJS_22_X), "cannot run on nodejs22.x"),
        (lambda: Bundle(runtime=aws_lambda.Runtime.PYTHON_3_10), "cannot run on python3.10.*Python >=3.11"),
        (lambda: Bundle.package("absent"), "not an installed top-level package"),
        (lambda: Bundle.package("pydantic_core"), "compiled for this computer"),
    ],
)
def test_bad_arguments_are_explained(make, message):
    with pytest.raises(SagaError, match=message):
        make()


def test_installed_versions_come_from_the_headers_of_every_kind_of_metadata(tmp_path, monkeypatch):
    write(tmp_path / "a-1.dist-info/METADATA", "Metadata-Version: 2.1\r\nName: A_b\r\nVersion: 1\r\n\r\nVersion: 9")
    write(tmp_path / "folder.egg-info/PKG-INFO", "Version: 2\nName: folder\n")
    write(tmp_path / "file.egg-info", "Name: file\nVersion: 3\n")
    write(tmp_path / "unversioned-4.dist-info/METADATA", "Name: unversioned\n\nVersion: 4")
    (tmp_path / "empty-5.dist-info").mkdir()
    with monkeypatch.context() as patch:
        patch.setattr(sys, "path", [str(tmp_path)])
        found = installed_distributions()
    assert found == {"a-b": Installed("1", None), "file": Installed("3", None), "folder": Installed("2", None)}
