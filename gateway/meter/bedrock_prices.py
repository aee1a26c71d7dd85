"""List prices on Bedrock, where the id that was asked for sets the price: a global profile is cheaper than a region."""

import re

from gateway.meter.catalogue import Catalogue, PriceEntry
from gateway.wire import bedrock

_RUNTIME = "https://bedrock-runtime.us-east-1.amazonaws.com"  # the catalogue has one list for all regions
_MANTLE = "https://bedrock-mantle."
_OWN_ID = re.compile(r"arn:|[a-z-]+\.[a-z]")  # an id begins with a geography or a maker, and a dot
_GEOGRAPHY = re.compile(r"^(us|us-gov|eu|apac|au|jp|in|ca)\.")


def is_sold_there(url: str, model: str) -> bool:
    """Whether only Bedrock's price can apply. The path tells, since private endpoints have hosts of their own."""
    return bool(_OWN_ID.match(model)) and bedrock.call_at(url) is not None


def listing(listed: Catalogue, url: str, model: str) -> PriceEntry | None:
    """None if the call is not Bedrock's, or if its ARN names no model, as an application profile's does not."""
    call = bedrock.call_at(url)
    is_named_alone = not url and _OWN_ID.match(model)  # as in a what-if
    if not (call or url.startswith(_MANTLE) or is_named_alone):
        return None
    name = model.rpartition("/")[2]
    if call and name.startswith("claude") and "global." in call.model:  # another model that ran within the call
        name = f"global.anthropic.{name}"
    # All geographies cost the same, and the catalogue does not name each for every model.
    spellings = (name, _GEOGRAPHY.sub("us.", name), _GEOGRAPHY.sub("", name))
    return next(filter(None, (listed.find(spelling, _RUNTIME, "") for spelling in spellings)), None)
