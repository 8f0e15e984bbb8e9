"""The valid ranges of numeric settings."""

from typing import Annotated

from pydantic import Field

Size = Annotated[int, Field(ge=1, le=8192)]
#: The size of an optional input; 0 disables it.
OptionalSize = Annotated[int, Field(ge=0, le=8192)]
Count = Annotated[int, Field(ge=1)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Rate = Annotated[float, Field(ge=0, lt=1)]
