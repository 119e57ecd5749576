"""The table of BRI models. No other module interprets a model name."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pkgutil import resolve_name
from typing import Any, Literal

from srn_torch.errors import UserError

# The function that fits each task, by its path under `srn_torch.models`.
FIT_FUNCTIONS = {
    "signs": "signs.fit:fit_signs",
    "ratings": "recommend.rating.fit:fit_ratings",
    "ranking": "recommend.ranking.fit:fit_ranking",
}
TASKS = tuple(FIT_FUNCTIONS)


@dataclass(frozen=True)
class ModelSpec:
    """One model. Code is named by its path under `srn_torch.models`, and imported on demand.

    name: the value of `model=`.
    tasks: the supported tasks.
    temporal: whether it is trained in time order on a dated log.
    sign_fitter: trains a static sign model, as `fitter(folds, trainer) -> SignFit`.
    factors: whether it has BRI's factors.
    head: the social theory that adds a term to a tie's score.
    fixed: the settings that the name fixes.
    link_term: what the factors learn from links: their signs, their existence, or nothing.
    evidence: whether a learned head adds local features to the factors.
    tie_offsets: whether ties get offsets by default when labels are plentiful.
    needs_ratings, needs_labels: the inputs that it requires to predict signs.
    """

    name: str
    tasks: tuple[str, ...] = TASKS
    temporal: bool = False
    sign_fitter: str = "signs.factors:fit_factor_signs"
    factors: bool = True
    head: Literal["balance", "status"] | None = None
    fixed: Mapping[str, Any] = field(default_factory=dict)
    link_term: Literal["signs", "existence"] | None = "signs"
    evidence: bool = False
    tie_offsets: bool = False
    needs_ratings: bool = False
    needs_labels: bool = False


def _build_baseline_spec(name: str, sign_fitter: str, **requirements: Any) -> ModelSpec:
    return ModelSpec(name, ("signs",), sign_fitter=sign_fitter, factors=False, **requirements)


MODELS = (
    ModelSpec("bri", tie_offsets=True),
    ModelSpec("bri_balance", head="balance", tie_offsets=True),
    ModelSpec("bri_status", head="status", tie_offsets=True),
    ModelSpec("balance", head="balance", fixed={"q3": 1.0}),
    ModelSpec("status", head="status", fixed={"q3": 1.0}),
    ModelSpec("fip", fixed={"p": 1.0, "q": 1.0}, link_term="existence"),
    ModelSpec("svd", fixed={"p": 1.0, "q": 1.0}, link_term=None, needs_ratings=True),
    _build_baseline_spec("correlation", "signs.baselines:fit_correlation", needs_ratings=True),
    _build_baseline_spec("triads", "signs.baselines:fit_triads", needs_labels=True),
    _build_baseline_spec("random", "signs.baselines:fit_random"),
    ModelSpec("bri_evidence", ("signs",), sign_fitter="signs.evidence.fit:fit_evidence", evidence=True),
    ModelSpec("bri_evidence", ("signs",), temporal=True, evidence=True),
    ModelSpec("bri_evidence", ("ranking",), evidence=True),
)
MODEL_NAMES = tuple(dict.fromkeys(spec.name for spec in MODELS))

# The fitted classes, by the `model_type` that checkpoints save. A task's name maps to its base class.
MODEL_CLASSES = {
    "signs": "signs.model:SignModel",
    "static_signs": "signs.evidence.model:StaticSignModel",
    "temporal_signs": "signs.temporal.model:TemporalSignModel",
    "ratings": "recommend.rating.model:RatingModel",
    "ranking": "recommend.ranking.model:Recommender",
    "evidence_ranking": "recommend.ranking.model:EvidenceRecommender",
}

# The scorers of sign models, by the `kind` that checkpoints save.
SCORERS = {
    "evidence": "signs.evidence.scorer:EvidenceScorer",
    "temporal": "signs.temporal.scorer:TemporalScorer",
    "correlation": "signs.baselines:CorrelationScorer",
    "triads": "signs.baselines:TriadScorer",
    "random": "signs.baselines:RandomScorer",
}


def get_model_spec(name: str, task: str | None = None, *, temporal: bool = False) -> ModelSpec:
    """The model that `name` denotes for `task`.

    With `temporal`, the data are a dated log, and the temporal model is returned if `name` has one.
    """
    supported = [spec for spec in MODELS if task is None or task in spec.tasks]
    matches = [spec for spec in supported if spec.name == name]
    if not matches:
        problem = (
            f"The model '{name}' cannot do task={task}" if name in MODEL_NAMES else f"Unknown model '{name}'"
        )
        choices = ", ".join(dict.fromkeys(spec.name for spec in supported))
        raise UserError(f"{problem}. Use one of: auto, {choices}.")
    return next((spec for spec in matches if spec.temporal == temporal), matches[0])


def import_model_class(model_type: str) -> Any:
    """The `BRIModel` subclass of `model_type`, which may be the name of a task."""
    return import_model_object(MODEL_CLASSES[model_type])


def import_model_object(path: str) -> Any:
    """The function or class at `path`, relative to `srn_torch.models`."""
    return resolve_name(f"srn_torch.models.{path}")
