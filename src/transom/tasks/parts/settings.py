"""The base of every group of recipe keys."""

from pydantic import BaseModel, ConfigDict


class Settings(BaseModel):
    """A key that it lacks is an error."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)
