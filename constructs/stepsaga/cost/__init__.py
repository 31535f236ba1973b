"""Estimates what a saga would cost on AWS, from what is counted in local runs."""

from stepsaga.cost.estimates import estimate
from stepsaga.cost.prices import Prices
from stepsaga.cost.report import Estimate, Option
from stepsaga.cost.usage import Usage

__all__ = ["Estimate", "Option", "Prices", "Usage", "estimate"]
