import boto3
import pytest

from support.tally import Shop


@pytest.fixture
def shop():
    return Shop()


@pytest.fixture
def aws():
    """A progress table and a bucket in moto, both named `progress`. Gives a function that makes clients."""
    moto = pytest.importorskip("moto", reason="the base install has no moto")
    with moto.mock_aws():
        session = boto3.Session()
        clients = {name: session.client(name) for name in ("dynamodb", "s3")}
        kinds = {"pk": "S", "sk": "S", "listed": "S", "due": "N"}
        clients["dynamodb"].create_table(
            TableName="progress",
            BillingMode="PAY_PER_REQUEST",
            AttributeDefinitions=[{"AttributeName": name, "AttributeType": kind} for name, kind in kinds.items()],
            KeySchema=_key("pk", "sk"),
            GlobalSecondaryIndexes=[
                {"IndexName": "runs", "KeySchema": _key("listed", "due"), "Projection": {"ProjectionType": "KEYS_ONLY"}}
            ],
        )
        clients["s3"].create_bucket(Bucket="progress")
        yield clients.__getitem__


def _key(partition, sort):
    return [{"AttributeName": partition, "KeyType": "HASH"}, {"AttributeName": sort, "KeyType": "RANGE"}]
