"""The case that `gateway experiment new` writes."""

import re

from gateway.lab.experiment.case import Predicate
from gateway.lab.experiment.scaffold import template
from gateway.lab.experiment.services import operations


def test_its_comments_name_every_service_and_predicate():
    comments = [line for line in template("runtime").splitlines() if line.startswith("#")]
    words = set(re.findall(r"\w+", " ".join(comments)))
    kinds = set(Predicate.model_fields) - {"contains", "with_", "not_"}
    assert (set(operations()) | kinds) - words == set()
