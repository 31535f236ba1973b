"""Small projects and wheels to bundle, and a way to synthesize a bundle's asset."""

import zipfile
from pathlib import Path
from textwrap import dedent

import pytest
from aws_cdk import App, Stack, aws_lambda


@pytest.fixture(autouse=True)
def scratch_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cache"))


def write(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(dedent(text).encode())
    return path


def wheel(folder, name, *, requires=(), tag="py3-none-any", source="", version="1.0"):
    path, info = folder / f"{name}-{version}-{tag}.whl", f"{name}-{version}.dist-info"
    folder.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(f"{name}.py", source)
        lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
        archive.writestr(f"{info}/METADATA", "\n".join(lines + [f"Requires-Dist: {r}" for r in requires]))
        archive.writestr(f"{info}/WHEEL", f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}")
        archive.writestr(f"{info}/entry_points.txt", f"[console_scripts]\n{name} = {name}:main")
        archive.writestr(f"{info}/RECORD", "")
    return path


def project(folder, name, dependencies=(), *, source="", more=""):
    """Write a project with a src layout, which uv builds without fetching a build backend."""
    write(folder / "src" / name / "__init__.py", source)
    about = f'name = "{name}"\nversion = "1.0"\nrequires-python = ">=3.11"\ndependencies = {list(dependencies)}'
    build = 'requires = ["uv_build"]\nbuild-backend = "uv_build"'
    write(folder / "pyproject.toml", f"[project]\n{about}\n[build-system]\n{build}\n{dedent(more)}")
    return folder


def synth(bundle, out, context=None):
    """Use the bundle in four functions over two stacks, and return the assets."""
    app = App(outdir=str(out), context=context)
    for stack in (Stack(app, "One"), Stack(app, "Two")):
        for name in "AB":
            aws_lambda.Function(stack, name, code=bundle.code(stack), runtime=bundle.runtime, handler="a.b")
    app.synth()
    return sorted(Path(out).glob("asset.*"))
