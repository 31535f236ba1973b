"""Local runs: the versions of the state machine that one runner has deployed."""

import secrets

from stepsaga.errors import SagaError
from stepsaga.language.description import SagaDescription
from stepsaga.local.release import Release
from stepsaga.local.traits import SagaTraits


class Versions:
    """Finds the version that a run is pinned to.

    A run that was stored elsewhere is pinned to a version that this runner never deployed. On AWS that version would
    still exist, so the runner's first deploy stands in for it.
    """

    first: Release
    latest: Release

    def __init__(self) -> None:
        self.deploys = 0
        self.expects_stored_runs = False
        self._by_name: dict[str, Release | None] = {}
        """None marks a version that was deleted."""

    def add(self, saga: SagaDescription, release: Release) -> None:
        """Make a release of this saga the latest version."""
        if not hasattr(release, "traits"):
            release.traits = SagaTraits(saga, release.compiled)
        if not self.deploys:
            self.first = release
        elif self.expects_stored_runs:
            # A stored run may be pinned to another runner's "version-2", and must not slip onto this code.
            release = release.renamed(f"{release.name}-{secrets.token_hex(4)}")
        self.latest = self._by_name[release.name] = release
        self.deploys += 1

    def find(self, name: str | None) -> Release | None:
        """Return the version with this name, or the latest for None. Return None if it is gone."""
        if name is None:
            return self.latest
        if self.expects_stored_runs and name not in self._by_name:
            self._by_name[name] = self.first.renamed(name)
        return self._by_name.get(name)

    def delete(self, name: str) -> None:
        if self.find(name) is None:
            known = ", ".join(name for name, release in self._by_name.items() if release)
            raise SagaError(f"this runner has no version {name!r} to delete; it has {known}")
        self._by_name[name] = None
