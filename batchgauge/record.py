"""The base class of every API response and stored document."""

from pydantic import BaseModel, ConfigDict


class Record(BaseModel):
    """Ignores unknown keys, so that old clients read new answers, and never holds NaN."""

    model_config = ConfigDict(extra="ignore", allow_inf_nan=False, protected_namespaces=())
