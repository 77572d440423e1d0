"""A route's `cache` key."""

from datetime import timedelta
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, Json, field_validator, model_validator

from core.errors import BadInput
from core.settings import ConfigPath, PositiveDuration, Settings

TOKENIZER_FILE = "tokenizer.json"
# The first of these that a model's folder has is run.
_MODEL_FILES = ("onnx/model_quantized.onnx", "onnx/model.onnx", "model_quantized.onnx", "model.onnx")

# What the APIs allow as a tool's name, and what fits a header.
PlainName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_.-]{1,64}$")]


def model_file_in(folder: Path) -> Path:
    for name in _MODEL_FILES:
        if (folder / name).is_file() and (folder / TOKENIZER_FILE).is_file():
            return folder / name
    raise BadInput(f"{folder} must hold {TOKENIZER_FILE} and one of {', '.join(_MODEL_FILES)}")


class SemanticSettings(Settings):
    ttl: PositiveDuration = timedelta(minutes=10)
    # Where embeddings come from: the name of a backend, or a folder with an ONNX model.
    backend: str | None = None
    model_folder: ConfigPath | None = None
    # The least cosine similarity.
    threshold: float = Field(0.92, ge=0.5, le=1)
    # The longest that a request waits for its embedding.
    timeout: PositiveDuration = timedelta(milliseconds=100)

    @model_validator(mode="after")
    def _has_one_embedder(self) -> Self:
        if (self.backend is None) == (self.model_folder is None):
            raise BadInput("needs either `backend` or `model_folder`, to get embeddings from")
        if self.model_folder:
            model_file_in(self.model_folder)
            if not (find_spec("onnxruntime") and find_spec("tokenizers")):
                raise BadInput("model_folder needs Tailmark's `semantic` extra: pip install '.[semantic]'")
        return self


class ToolSettings(Settings):
    name: PlainName
    description: str = ""
    # JSON in a string, since the configuration's own values all arrive as text.
    parameters: Json[dict[str, Any]] = Field(default_factory=lambda: {"type": "object", "properties": {}})

    @field_validator("parameters", mode="before")
    @classmethod
    def _is_text(cls, written: object) -> object:
        if not isinstance(written, str):
            raise BadInput("""write the JSON schema in quotes, such as '{"type": "object"}'""")
        return written


class TemplateSettings(Settings):
    system: str = Field("", repr=False)
    tools: tuple[ToolSettings, ...] = ()

    @model_validator(mode="after")
    def _is_not_empty(self) -> Self:
        if not (self.system or self.tools):
            raise BadInput("needs `system` or `tools`")
        return self


class CacheSettings(Settings):
    prompt: bool = False
    # How old an answer may be, for the same request and for one that no backend has served.
    exact: PositiveDuration | None = None
    last_tier: PositiveDuration | None = None
    semantic: SemanticSettings | None = None
    templates: dict[PlainName, TemplateSettings] = Field(default_factory=dict, max_length=1000)
    max_mb: int = Field(64, ge=1, le=2**20)

    @property
    def keeps_answers_s(self) -> float:
        """0 if it keeps none."""
        ages = (self.exact, self.last_tier, self.semantic.ttl if self.semantic else None)
        return max((age.total_seconds() for age in ages if age), default=0)

    @property
    def is_on(self) -> bool:
        return bool(self.prompt or self.templates or self.keeps_answers_s)
