import os
import sys

import boto3
import pytest

from stepsaga.errors import SagaError
from stepsaga.loading import load, settings


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(boto3, "DEFAULT_SESSION", None)
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:1")
    monkeypatch.setenv("AWS_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)

    def write(name, text=""):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
        return tmp_path / name

    write("pyproject.toml")
    yield write
    for name in [name for name in sys.modules if name.startswith("shop")]:
        del sys.modules[name]


def test_a_file_has_its_bundle_name_and_is_imported_once(write):
    write("lambdas/shop/models.py", "class Order: ...")
    write("lambdas/shop/saga.py", "from .models import Order\nsaga = Order()")
    saga = load("lambdas/shop/saga.py:saga")
    assert type(saga).__module__ == "shop.models"
    assert load("shop.saga:saga") is saga


def test_a_package_outside_the_source_roots_keeps_its_name(write):
    write("src/shop/__init__.py")
    write("src/shop/saga.py", "name = __name__")
    assert load("src/shop/saga.py:name") == "shop.saga"


def test_the_project_is_found_from_the_file(write):
    write("other/pyproject.toml", '[tool.stepsaga]\npaths = ["code"]\nextra = 1')
    file = write("other/code/shop/saga.py", "name = __name__")
    assert load(f"{file}:name") == "shop.saga"
    assert settings(file).table["extra"] == 1


def test_placeholders_fill_unset_variables_only_during_the_import(write, monkeypatch):
    monkeypatch.setenv("SHOP_QUEUE", "real")
    write("pyproject.toml", '[tool.stepsaga.env]\nSHOP_TABLE = "t"\nSHOP_QUEUE = "q"')
    write("shop.py", "import os\nseen = os.environ['SHOP_TABLE'], os.environ['SHOP_QUEUE']")
    assert load("shop:seen") == ("t", "real")
    assert "SHOP_TABLE" not in os.environ


def test_placeholder_credentials_do_not_reach_later_clients(write):
    write(
        "pyproject.toml",
        '[tool.stepsaga.env]\nAWS_DEFAULT_REGION = "eu-west-3"\n'
        'AWS_ACCESS_KEY_ID = "dummy"\nAWS_SECRET_ACCESS_KEY = "dummy"',
    )
    write("shop.py", "import boto3\nsqs = boto3.client('sqs')")
    assert load("shop:sqs").meta.region_name == "eu-west-3"
    assert boto3.DEFAULT_SESSION is None


@pytest.mark.parametrize(
    ("source", "variable"),
    [
        ("import os\nos.environ['SHOP_TABLE']", "SHOP_TABLE"),
        ("import boto3\nboto3.client('sqs')", "AWS_DEFAULT_REGION"),
    ],
)
def test_a_missing_variable_is_named_with_its_line_and_the_fix(write, source, variable):
    write("shop_orders.py", source)
    write("shop.py", "import shop_orders")
    with pytest.raises(SagaError, match=rf"shop_orders.py:2 .*{variable}.*\[tool.stepsaga.env\]"):
        load("shop:saga")


def test_another_key_error_passes_through_and_placeholders_are_removed(write):
    write("pyproject.toml", '[tool.stepsaga.env]\nSHOP_TABLE = "t"')
    write("shop.py", "{}['price']")
    with pytest.raises(KeyError, match="price"):
        load("shop:saga")
    assert "SHOP_TABLE" not in os.environ


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("shop.saga", "module:name or file.py:name"),
        ("lambdas/shop/saga:order", "ends in .py"),
        ("lambdas/shop/sage.py:order", r"no file .*sage.py.*: broken.py, saga.py"),
        ("shop.sage:order", r"no module 'shop.sage'.*shop.broken, shop.saga"),
        ("shop.saga:ordr", "has no 'ordr'; it defines: order$"),
        ("shop.broken:order", r"broken.py:1 imports 'shop_absent'"),
        ("os.py:order", "would be the module 'os'"),
    ],
)
def test_a_bad_target_says_what_there_is(write, target, message):
    write("lambdas/shop/saga.py", "import os\norder = 1")
    write("lambdas/shop/broken.py", "import shop_absent")
    write("os.py")
    with pytest.raises(SagaError, match=message):
        load(target)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[tool", "not valid TOML"),
        ('[tool.stepsaga]\npaths = "src"', "must be a list"),
        ('[tool.stepsaga]\npaths = ["src"]', "'src', which is not a folder"),
        ("[tool.stepsaga.env]\nPORT = 80", "PORT must be a string"),
    ],
)
def test_bad_settings_are_explained(write, text, message):
    write("pyproject.toml", text)
    with pytest.raises(SagaError, match=message):
        settings()
