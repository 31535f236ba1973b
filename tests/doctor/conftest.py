import pytest

from support.doctor_account import Account


@pytest.fixture
def account_with(monkeypatch):
    """Makes the fake account that the command will connect to, from its quirks."""
    made = []

    def make(*quirks):
        made.append(Account(monkeypatch, *quirks))
        return made[-1]

    yield make
    for account in made:
        account.clock.close()


@pytest.fixture
def account(account_with):
    return account_with()
