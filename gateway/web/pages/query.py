"""What a page is asked for in its address."""

from collections.abc import Mapping

from multidict import MultiDict

type Query = MultiDict[str]
type Variables = Mapping[str, object]  # of a template
